# It's sound: PowerShell accepts all of this, and none of it runs a Linux command.
<# sudo isn't
   run here #>
$script = @'
#!/bin/bash
sudo yum install -y "it's
'@
$page = @"
echo "$($env:COMPUTERNAME)" >> /etc/motd's
"@
$table = @{ source = 'a'; export = 1; NAME='b'
  done=$true }
switch ($table.source) {
  yum { 'it''s yum' }
  default { "say ""hi"" `" $(if ($true) { "nested ')' " }) C:\" }
}
function touch($path) { New-Item $path }
touch C:\done.txt
docker run -v /var/run/docker.sock:/var/run/docker.sock alpine chmod 600 /etc/x
ssh node 'sudo systemctl restart docker && echo ok'
Write-Host a#b 'c'# it's a comment
Get-Service |
  Where-Object { $_.Name -match '^(a|b' } 2>&1 > $null
cmd /c --% echo it's (raw
${env:ProgramFiles(x86)} | Out-File C:\x.txt
Initialize-ECSAgent -Cluster '${ClusterName}' `
  -LoggingDrivers '["json-file","awslogs"]'
cfn-signal.exe -e $LASTEXITCODE --stack ${AWS::StackName}
