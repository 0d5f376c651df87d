# The same definition as shop.json.
family: shop
cpu: 0.5 vCPU
memory: 1024
containerDefinitions:
  - name: migrate
    image: shop/migrate:1.10
    essential: false
    command: [migrate, --steps, 10, ""]
  - name: web
    image: shop/web:2
    cpu: 256
    memoryReservation: 128
    portMappings:
      - containerPort: 8080
        hostPort: 80
    environment:
      - name: GREETING
        value: Grüße “friend”
      - name: RATE
        value: 1.10
      - name: DEBUG
        value: True
      - name: EMPTY
        value: ""
    dockerLabels:
      Name: Web
      name: web
    dependsOn:
      - containerName: migrate
        condition: SUCCESS
placementConstraints:
  - type: memberOf
    expression: attribute:ecs.os-type == linux
tags:
  - key: team
    value: till
