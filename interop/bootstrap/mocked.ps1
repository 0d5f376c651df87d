# Runs the scripts that a JSON file lists, each against mocked Windows cmdlets in its own folder.
param([string]$JobFile)

$PSDefaultParameterValues['Add-Type:CompilerOptions'] = '-langversion:5'

function global:Note([string]$Text) { Add-Content "$env:ProgramData/../calls" $Text }

# Any file can be run on Windows.
function global:Unlock {
    $program = "$env:ProgramFiles/Stowline/stowline.exe"
    if (Test-Path $program) { [IO.File]::SetUnixFileMode($program, 'UserRead, UserWrite, UserExecute') }
}

function global:Get-Acl([string]$LiteralPath) {
    [pscustomobject]@{ Sddl = '' } |
        Add-Member ScriptMethod SetSecurityDescriptorSddlForm { $this.Sddl = $args[0] } -PassThru
}
function global:Set-Acl([string]$LiteralPath, $AclObject) {
    Unlock
    Note "Set-Acl $(Split-Path -Leaf $LiteralPath) $($AclObject.Sddl)"
}
function global:Get-Service([Parameter()][string]$Name) {
    if (Test-Path "$env:ProgramData/../service") { $Name } else { Write-Error "no service $Name" }
}
function global:New-Service([Parameter()]$Name, $DisplayName, $BinaryPathName, $StartupType) {
    Set-Content "$env:ProgramData/../service" $BinaryPathName
    Note "New-Service $Name $StartupType"
}
function global:Set-Service([Parameter()]$Name, $StartupType) { Note "Set-Service $Name $StartupType" }
function global:Start-Service([Parameter()]$Name) { Note "Start-Service $Name" }
function global:Restart-Service([Parameter()]$Name) { Unlock; Note "Restart-Service $Name" }
function global:Start-Sleep([Parameter()]$Seconds) { Note "Start-Sleep $Seconds" }
function global:sc.exe { Note "sc.exe $args"; $global:LASTEXITCODE = 0 }

$newTokens = 'AndAnd', 'OrOr', 'QuestionMark', 'QuestionQuestion', 'QuestionQuestionEquals', 'QuestionDot',
    'QuestionLBracket', 'Clean'
$results = foreach ($job in Get-Content -Raw $JobFile | ConvertFrom-Json) {
    $tokens = $faults = $null
    $tree = [Management.Automation.Language.Parser]::ParseFile($job.script, [ref]$tokens, [ref]$faults)
    $syntax = @($faults.Message) + @($tokens | Where-Object { "$($_.Kind)" -in $newTokens -or $_.Text -cmatch '`(e|u\{)' }).Text
    $syntax += $tree.FindAll({ $args[0].Background }, $true).Extent.Text
    $env:ProgramFiles = "$($job.home)/Program Files"
    $env:ProgramData = "$($job.home)/ProgramData"
    $null = New-Item -Force -ItemType Directory $env:ProgramFiles, $env:ProgramData
    Set-Location $job.home
    $output = [IO.StringWriter]::new()
    [Console]::SetError($output)
    $global:LASTEXITCODE = 0
    try {
        if ($job.script -like '*.ps1') { & $job.script *>&1 | ForEach-Object { $output.WriteLine("$_") } }
    } catch {
        $output.WriteLine("$_")
        $global:LASTEXITCODE = 1
    }
    @{ syntax = @($syntax | Where-Object { $_ }); code = $LASTEXITCODE; output = "$output" }
}
ConvertTo-Json @($results) -Depth 4 | Set-Content "$JobFile.out"
