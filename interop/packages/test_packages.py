"""What `cargo xtask dist` makes, unpacked or installed outside the checkout."""

import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from bootstrap.hosts import Host
from harness import ROOT, clean_environment, docker, wait_for

PACKAGES = Path(os.environ["STOWLINE_TEST_PACKAGES"])
FIRST_EXAMPLE = "set -o pipefail; stowline example ordered-start | stowline run -"
DATA = "--data-dir /var/lib/stowline/server"
UNITS = "stowline-server stowline-agent"


def only_package(pattern):
    (found,) = PACKAGES.glob(pattern)
    return found


@pytest.fixture
def host(host_image, network, tmp_path):
    made = Host(host_image, network.name)
    try:
        made.boot(tmp_path)
        docker("cp", str(only_package("*.deb")), f"{made.id}:/root/stowline.deb")
        yield made
        print(made.run("journalctl -n 40 -u stowline-server -u stowline-agent").stdout)
    finally:
        made.close()


def unit_property(host, member, units=UNITS):
    return host.output(f"systemctl show --value --property {member} {units}").split()


def test_the_checksums_cover_every_package():
    checked = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=PACKAGES, text=True)
    others = sorted(path.name for path in PACKAGES.iterdir() if path.name != "SHA256SUMS")
    assert checked.splitlines() == [f"{name}: OK" for name in others]


def test_the_archive_runs_the_first_example_in_containers(tmp_path):
    subprocess.run(["tar", "-xf", only_package("*.tar.gz"), "--strip-components=1"], cwd=tmp_path, check=True)
    environment = clean_environment(tmp_path / "home") | {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    script = f"{FIRST_EXAMPLE}; . completions/stowline.bash; complete -p stowline"
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True)
    printed = (done.stdout + done.stderr).decode()
    assert done.returncode == 0, printed
    assert "hello from the app" in printed and "started as container" in printed
    assert (tmp_path / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    notices = (tmp_path / "THIRD-PARTY").read_text()
    for words in ["\ntokio v1", "Tokio Contributors", "Daan Leijen", "GNU LESSER GENERAL PUBLIC LICENSE"]:
        assert words in notices
    assert "\nproptest v" not in notices


def test_the_zip_holds_a_windows_program_with_its_licence_and_completions():
    with zipfile.ZipFile(only_package("*.zip")) as archive:
        folder = zipfile.Path(archive, only_package("*.zip").stem + "/")
        assert (folder / "stowline.exe").read_bytes().startswith(b"MZ")
        assert "Apache License" in (folder / "LICENSE").read_text()
        assert "Register-ArgumentCompleter" in (folder / "completions/stowline.ps1").read_text()


def test_the_maintainer_scripts_pass_shellcheck():
    subprocess.run(["shellcheck", *(ROOT / "packaging/debian").glob("p*")], check=True)


def test_the_deb_is_installed_started_upgraded_and_purged(host):
    host.output("dpkg --install /root/stowline.deb")
    assert (
        unit_property(host, "ActiveState") == ["inactive"] * 2
        and unit_property(host, "UnitFileState") == ["disabled"] * 2
    )
    assert host.run("systemctl start stowline-agent").returncode != 0
    assert "hello from the app" in host.output(FIRST_EXAMPLE)

    host.output("systemctl enable --now stowline-server")
    token = wait_for("the server", lambda: host.run(f"stowline token create {DATA}").stdout.strip())
    host.output(f"""set -e
        install -m 600 /usr/share/stowline/agent.toml /etc/stowline/agent.toml
        sed -i 's/^token = .*/token = "{token}"/' /etc/stowline/agent.toml
        systemctl enable --now stowline-agent
        stowline bootstrap verify --data-dir /var/lib/stowline/agent""")
    assert "hello from the app" in host.output(f"{FIRST_EXAMPLE} {DATA}")
    modes = host.output("stat -c %U:%G:%a /var/lib/stowline/server /etc/stowline/server.toml")
    assert modes.split() == ["stowline:stowline:700", "root:stowline:640"]

    before = unit_property(host, "MainPID")
    host.output("""set -e
        echo 'region = "eu-west-1"' >>/etc/stowline/server.toml
        dpkg --install /root/stowline.deb""")
    assert not set(unit_property(host, "MainPID")) & {"0", *before}
    fits = f"stowline explain ordered-start:1 {DATA}"
    wait_for("the stored definition to fit the same node", lambda: host.run(fits).returncode == 0)
    assert "eu-west-1" in host.output(f"stowline env {DATA}")

    assert "/var/lib/stowline" in host.output("dpkg --purge stowline")
    assert unit_property(host, "MainPID") == ["0"] * 2
    assert host.output("find /etc/stowline /etc/systemd -path '*stowline*' ! -type d").split() == [
        "/etc/stowline/agent.toml"
    ]
    host.output("cd /var/lib/stowline && ls server/stowline.db server/store.key agent/agent.db")


def test_the_deb_leaves_alone_an_agent_that_user_data_installed(host, network, start):
    server = start("server", "--listen", f"{network.gateway}:0")
    flags = ["--os", "linux", "--server", server.url, "--token", server.token()]
    host.output(server.run("bootstrap", "render", *flags))
    before = unit_property(host, "MainPID", "stowline-agent")
    host.output("dpkg --install /root/stowline.deb")
    own, packaged = (
        host.output(f"cat {folder}/systemd/system/stowline-agent.service") for folder in ("/etc", "/usr/lib")
    )
    assert set(packaged.splitlines()) ^ set(own.replace("/usr/local/", "/usr/").splitlines()) == {
        "AssertPathExists=/etc/stowline/agent.toml"
    }
    host.output("dpkg --purge stowline && test -f /etc/stowline/agent.toml")
    assert unit_property(host, "MainPID", "stowline-agent") == before != ["0"]
    assert unit_property(host, "UnitFileState", "stowline-agent") == ["enabled"]


def test_names_are_found_in_the_hosts_file_and_by_dns(host):
    """A static program that loaded the system's resolver modules would get a second C library with them."""
    docker("cp", str(Path(__file__).with_name("nameserver.py")), f"{host.id}:/root/")
    host.output("""set -e
        dpkg --install /root/stowline.deb
        echo '127.0.0.1 listed.test' >>/etc/hosts
        echo 'nameserver 127.0.0.1' >/etc/resolv.conf
        sed -i 's/^hosts:.*/hosts: compat hesiod files dns/' /etc/nsswitch.conf
        systemd-run python3 /root/nameserver.py""")
    wait_for("the name server", lambda: host.run("getent ahostsv4 asked.test").returncode == 0)
    for port, name in enumerate(["listed.test", "asked.test"], 9000):
        host.output(f"systemd-run stowline server --data-dir /root/{name} --listen {name}:{port}")
        wait_for(name, lambda port=port: host.run(f"curl -f 127.0.0.1:{port}/healthz").returncode == 0)
