AWSTemplateFormatVersion: 2010-09-09
Parameters:
  Stage: {Type: String, Default: test, AllowedValues: [test, live]}
  Port: {Type: Number, Default: 8080}
  Flags: {Type: CommaDelimitedList, Default: "-a, -b"}
  Unused: {Type: "AWS::EC2::VPC::Id"}
Mappings:
  Sizes:
    test: {Memory: 256}
    live: {Memory: 2048}
Conditions:
  IsLive: !Equals [!Ref Stage, live]
  IsTest: !And [!Not [!Condition IsLive], !Or [!Equals [!Ref Unused, x], {"Fn::Equals": [a, a]}]]
Resources:
  Role:
    Type: AWS::IAM::Role
    Properties: {RoleName: !Sub "shop-${Stage}"}
  Logs:
    Type: AWS::Logs::LogGroup
    Properties: {LogGroupName: !Join [/, ["", ecs, !Ref "AWS::StackName"]]}
  Web:
    Type: AWS::ECS::TaskDefinition
    Properties:
      Memory: !FindInMap [Sizes, !Ref Stage, Memory]
      Cpu: !If [IsLive, 1024, !Ref "AWS::NoValue"]
      ContainerDefinitions:
        - Name: web
          Image: !Sub ["shop/web:${Tag}", {Tag: !Select [1, !Split ["-", v-2-x]]}]
          Command: !Ref Flags
          PortMappings: [{ContainerPort: !Ref Port}]
          Environment:
            - {Name: ROLE, Value: !GetAtt Role.Arn}
            - {Name: LINE, Value: !Sub "${!HOME} ${Logs} ${AWS::Region}"}
            - !If [IsTest, {Name: DEBUG, Value: true}, !Ref "AWS::NoValue"]
