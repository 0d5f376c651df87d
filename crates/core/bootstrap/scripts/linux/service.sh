[ -d /run/systemd/system ] || stowline_fail 'systemd is not running'
# Not ordered after Docker, which may itself wait for cloud-init, and so for this script.
stowline_write /etc/systemd/system/stowline-agent.service 644 <<'STOWLINE_UNIT'
[Unit]
Description=Stowline agent
Wants=network-online.target docker.service
After=network-online.target

[Service]
ExecStart=/usr/local/bin/stowline agent --config /etc/stowline/agent.toml --service
Restart=always
RestartSec=5
RestartPreventExitStatus=78
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target
STOWLINE_UNIT
systemctl daemon-reload
systemctl enable --quiet stowline-agent.service
# A restart ends host processes, so it happens only when something has changed.
stowline_state=$({ cat /usr/local/bin/stowline /etc/stowline/* /etc/ecs/ecs.config \
  /etc/systemd/system/stowline-agent.service 2>/dev/null || true; } | sha256sum)
if [ "$stowline_state" = "$(cat /var/lib/stowline/started 2>/dev/null)" ]; then
  systemctl start stowline-agent.service
else
  systemctl restart stowline-agent.service
  mkdir -p /var/lib/stowline
  stowline_write /var/lib/stowline/started 600 <<<"$stowline_state"
fi
