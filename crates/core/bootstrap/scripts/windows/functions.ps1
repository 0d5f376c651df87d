# Stowline's steps for Windows PowerShell 5.1 and later.

function Get-StowlinePaths {
    $programs = if ($env:ProgramW6432) { $env:ProgramW6432 } else { $env:ProgramFiles }
    $data = [IO.Path]::Combine($env:ProgramData, 'Stowline')
    @{
        Program = [IO.Path]::Combine($programs, 'Stowline', 'stowline.exe')
        Data = $data
        Agent = [IO.Path]::Combine($data, 'agent')
        Config = [IO.Path]::Combine($data, 'agent.toml')
        Authority = [IO.Path]::Combine($data, 'ca.pem')
        Started = [IO.Path]::Combine($data, 'started')
    }
}

function Invoke-StowlineCommand([string]$Program, [string[]]$Arguments) {
    # Under Stop, 5.1 takes any line on a redirected standard error for a failure.
    $ErrorActionPreference = 'Continue'
    $global:LASTEXITCODE = -1
    $output = (& $Program @Arguments 2>&1 | ForEach-Object { "$_" }) -join "`n"
    if ($LASTEXITCODE) { throw "$Program exited with ${LASTEXITCODE}: $output" }
    $output
}

function ConvertFrom-StowlinePem([string]$Text) {
    foreach ($block in [regex]::Matches($Text, '-----BEGIN CERTIFICATE-----([^-]+)-----END')) {
        [Security.Cryptography.X509Certificates.X509Certificate2]::new([Convert]::FromBase64String($block.Groups[1].Value))
    }
}

# Trusts the authority for one request, and leaves the machine's store alone. It is compiled because
# the check can run on a thread that has no runspace for a script block.
function New-StowlineTrust([string]$Authority) {
    if (-not ('StowlineTrust' -as [type])) {
        Add-Type -TypeDefinition @'
using System;
using System.Net.Security;
using System.Security.Cryptography.X509Certificates;
public class StowlineTrust {
    public X509Certificate2Collection Roots = new X509Certificate2Collection();
    public bool Refused;
    public RemoteCertificateValidationCallback Anyone = delegate { return true; };
    public RemoteCertificateValidationCallback Signed {
        get { return (sender, leaf, sent, errors) => !(Refused = !Accepts(leaf, sent, errors)); }
    }
    bool Accepts(X509Certificate leaf, X509Chain sent, SslPolicyErrors errors) {
        if (Roots.Count == 0) return errors == SslPolicyErrors.None;
        if ((errors & ~SslPolicyErrors.RemoteCertificateChainErrors) != 0) return false;
        X509Chain chain = new X509Chain();
        chain.ChainPolicy.RevocationMode = X509RevocationMode.NoCheck;
        chain.ChainPolicy.VerificationFlags = X509VerificationFlags.AllowUnknownCertificateAuthority;
        chain.ChainPolicy.ExtraStore.AddRange(Roots);
        foreach (X509ChainElement link in sent.ChainElements) chain.ChainPolicy.ExtraStore.Add(link.Certificate);
        if (!chain.Build(new X509Certificate2(leaf))) return false;
        foreach (X509ChainElement link in chain.ChainElements)
            foreach (X509Certificate2 root in Roots)
                if (Convert.ToBase64String(root.RawData) == Convert.ToBase64String(link.Certificate.RawData)) return true;
        return false;
    }
}
'@
    }
    $trust = New-Object StowlineTrust
    foreach ($root in ConvertFrom-StowlinePem $Authority) { $null = $trust.Roots.Add($root) }
    $trust
}

# Waits for a network or a server that is not up yet, but for nothing else.
function Receive-StowlineBytes([string]$Url, [string]$Authority, [switch]$Unverified) {
    $ErrorActionPreference = 'Stop'
    $trust = New-StowlineTrust $Authority
    # Zero leaves the choice to the system. Older defaults lack TLS 1.2.
    if ([int][Net.ServicePointManager]::SecurityProtocol) {
        [Net.ServicePointManager]::SecurityProtocol = [Net.ServicePointManager]::SecurityProtocol -bor 3072
    }
    foreach ($pause in 1, 2, 4, 8, 15, 30, 0) {
        $request = [Net.WebRequest]::Create($Url)
        # A connection that was opened under other rules must not be used again.
        $request.KeepAlive = $false
        $request.ConnectionGroupName = "$([guid]::NewGuid())"
        $request.ServerCertificateValidationCallback = if ($Unverified) { $trust.Anyone } else { $trust.Signed }
        try {
            $response = $request.GetResponse()
            $bytes = New-Object IO.MemoryStream
            try { $response.GetResponseStream().CopyTo($bytes) } finally { $response.Close() }
            return , $bytes.ToArray()
        } catch {
            $cause = $_.Exception.GetBaseException()
            $failure = "cannot download $($Url.Split('?')[0])"
            if ($trust.Refused) { throw "${failure}: its certificate has the wrong CA, name or dates" }
            $refused = $cause -is [Net.WebException] -and $cause.Response -and [int]$cause.Response.StatusCode -lt 500
            if ($refused -or -not $pause) { throw "${failure}: $($cause.Message)" }
            Start-Sleep -Seconds $pause
        }
    }
}

function Get-StowlineDigest([byte[]]$Bytes) {
    [BitConverter]::ToString([Security.Cryptography.SHA256]::Create().ComputeHash($Bytes)).Replace('-', '').ToLower()
}

function Get-StowlineFileDigest([string]$Path) {
    if ([IO.File]::Exists($Path)) { Get-StowlineDigest ([IO.File]::ReadAllBytes($Path)) }
}

# A running program cannot be overwritten or deleted, but it can be renamed.
function Write-StowlineFile([string]$Path, [byte[]]$Bytes) {
    [IO.File]::Delete("$Path.new")
    [IO.File]::WriteAllBytes("$Path.new", $Bytes)
    if ([IO.File]::Exists($Path)) { [IO.File]::Move($Path, "$Path.$([guid]::NewGuid()).old") }
    [IO.File]::Move("$Path.new", $Path)
    Remove-Item "$Path.*.old" -ErrorAction SilentlyContinue
}

function Install-StowlineProgram([string]$Url, [string]$Sha256, [string]$Authority) {
    $ErrorActionPreference = 'Stop'
    $program = (Get-StowlinePaths).Program
    if (-not $Sha256) { $Sha256 = [Text.Encoding]::ASCII.GetString((Receive-StowlineBytes "$Url.sha256" $Authority)).Trim() }
    if ((Get-StowlineFileDigest $program) -eq $Sha256) { return }
    $bytes = Receive-StowlineBytes $Url $Authority
    if ((Get-StowlineDigest $bytes) -ne $Sha256) { throw "the download does not have the SHA-256 $Sha256" }
    $null = [IO.Directory]::CreateDirectory([IO.Path]::GetDirectoryName($program))
    Write-StowlineFile $program $bytes
}

function ConvertTo-StowlineToml([string]$Text) {
    '"' + [regex]::Replace($Text, '[\x00-\x1f"\\\x7f]', { '\u{0:X4}' -f [int][char]$args[0].Value }) + '"'
}

function Set-StowlineConfiguration([string]$Settings, [string]$Authority) {
    $ErrorActionPreference = 'Stop'
    $paths = Get-StowlinePaths
    $null = [IO.Directory]::CreateDirectory($paths.Agent)
    # Any user may create folders here, so the owner is set too. Only SYSTEM and administrators get in.
    foreach ($folder in $paths.Data, $paths.Agent) {
        $acl = Get-Acl -LiteralPath $folder
        $acl.SetSecurityDescriptorSddlForm('O:BAD:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)', 'Owner, Access')
        Set-Acl -LiteralPath $folder -AclObject $acl
    }
    $Settings += "`ndata-dir = $(ConvertTo-StowlineToml $paths.Agent)`n"
    if ($Authority) {
        Write-StowlineFile $paths.Authority ([Text.Encoding]::UTF8.GetBytes("$Authority`n"))
        $Settings += "ca-file = $(ConvertTo-StowlineToml $paths.Authority)`n"
    }
    Write-StowlineFile $paths.Config ([Text.Encoding]::UTF8.GetBytes($Settings))
}

function Install-StowlineService {
    $ErrorActionPreference = 'Stop'
    $paths = Get-StowlinePaths
    if (Get-Service -Name StowlineAgent -ErrorAction SilentlyContinue) {
        Set-Service -Name StowlineAgent -StartupType Automatic
    } else {
        $command = '"{0}" agent --config "{1}" --service' -f $paths.Program, $paths.Config
        $null = New-Service -Name StowlineAgent -DisplayName 'Stowline agent' -BinaryPathName $command -StartupType Automatic
    }
    $null = Invoke-StowlineCommand sc.exe failure, StowlineAgent, 'reset=', 86400, 'actions=', restart/5000/restart/30000/restart/60000
    # A restart ends host processes, so it happens only when something has changed.
    $state = ($paths.Program, $paths.Config, $paths.Authority | ForEach-Object { Get-StowlineFileDigest $_ }) -join ' '
    if ([IO.File]::Exists($paths.Started) -and [IO.File]::ReadAllText($paths.Started) -eq $state) {
        Start-Service -Name StowlineAgent
    } else {
        try { Restart-Service -Name StowlineAgent } catch { throw "$_ See agent.log in $($paths.Agent)" }
        $null = [IO.Directory]::CreateDirectory($paths.Data)
        [IO.File]::WriteAllText($paths.Started, $state)
    }
}

function Confirm-StowlineJoin([long]$TimeoutSeconds) {
    $paths = Get-StowlinePaths
    $arguments = 'bootstrap', 'verify', '--data-dir', $paths.Agent
    if ($TimeoutSeconds) { $arguments += '--timeout', "${TimeoutSeconds}s" }
    Write-Host (Invoke-StowlineCommand $paths.Program $arguments)
}
