#!/bin/bash -xe
# It's sound: bash accepts all of this, and none of it is PowerShell.
exec > >(tee /var/log/user-data.log | logger -t user-data -s 2>/dev/console) 2>&1
echo ECS_CLUSTER=${ClusterName} >> /etc/ecs/ecs.config # don't forget
echo "region ${AWS::Region}, literal ${!NotSubstituted}, length ${#HOME}, count $#, pid $$"
cat <<-'EOF' >/opt/notes.ps1
	Import-Module ECSTools
	it's "unbalanced ( here
	EOF
cat >/etc/one <<ONE && cat >/etc/two << "TWO"
isn't
ONE
$env:Path = "
TWO
motd=$(cat <<END
don't ) close
END
)
kind=$(case "$(uname -m)" in
  x86_64 | amd64) echo intel ;;
  (arm*) echo "it's arm" ;&
  if | done) ;;
  *) echo other
esac)
case $kind
in arm) ;; esac
packages=(
  jq # it's handy
  "if"
)
if [[ $kind =~ ^(intel|[[:alpha:]]+)$ && -n ${motd:-"it's"} ]]; then
  echo $((1 << 4)) $(( (2 + 3) * 4 )) 'a\' $'b\'c' "d\"" \' a#b {a,b} done fi
elif (( ${#packages[@]} > 1 )); then
  { echo `date +'%F'`; } &>/dev/null
fi
for ((i = 0; i < 3; i++)); do (cd /tmp && find . -name '*.log' -exec rm {} \;); done
while read -r line; do echo "${line//\'/}"; done < <(ls) >&2
Write-Log() { echo "$*"; }
function Get-Zone { awk '
  { print $1 }' <<<"$1"; }
Write-Log "pwsh runs below" \
  Get-Date
pwsh -Command 'Import-Module Az; $env:A = 1'
/opt/aws/bin/cfn-signal -e $? --stack ${AWS::StackName} --resource {{ resource }}
