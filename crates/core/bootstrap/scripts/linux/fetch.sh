
# stowline_download URL FILE: waits for a network or a server that is not up yet, but for nothing else.
stowline_download() {
  local pause status
  command -v wget >/dev/null || stowline_need curl curl
  for pause in 1 2 4 8 15 30 0; do
    status=0
    if command -v curl >/dev/null; then
      curl -fsSLg --connect-timeout 20 --speed-time 60 --retry 2 ${stowline_trust:+--cacert "$stowline_trust"} \
        -o "$2" "$1" || status=$?
      case $status in 6 | 7 | 18 | 28 | 35 | 52 | 56) ;; *) break ;; esac
    else
      wget -nv -T 60 -t 1 ${stowline_trust:+--ca-certificate "$stowline_trust"} -O "$2" "$1" || status=$?
      [ $status -eq 4 ] || break
    fi
    sleep $pause
  done
  [ $status -eq 0 ] || stowline_fail "cannot download ${1%%\?*}"
}

stowline_matches() {
  [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$2  -" ]
}

# stowline_install URL SHA256
stowline_install() {
  if stowline_matches /usr/local/bin/stowline "$2"; then return; fi
  stowline_download "$1" "$stowline_work/program"
  stowline_matches "$stowline_work/program" "$2" || stowline_fail "the download does not have the SHA-256 $2"
  mkdir -p /usr/local/bin
  stowline_write /usr/local/bin/stowline 755 <"$stowline_work/program"
}

