#!/bin/bash
# Joins this machine to a Stowline cluster. It is safe to run again.

# Looks at how the last step ended, since set -e overlooks a failed "a && b".
stowline_begin() {
  local status=$?
  [ $status -eq 0 ] || exit $status
  set -eo pipefail
  stowline_step=$1
  echo "stowline bootstrap: $1"
}

stowline_fail() {
  echo "stowline bootstrap: $1" >&2
  exit 1
}

stowline_end() {
  local status=$?
  rm -rf "$stowline_work"
  case $stowline_step:$status in
    finished:0 | after-*:0) exit 0 ;;
    *:0) echo 'stowline bootstrap: a command ended the script before the node was set up' >&2 ;;
  esac
  echo "stowline bootstrap: FAILED in step $stowline_step" >&2
  exit $((status ? status : 1))
}

# stowline_write PATH MODE: replaces the file at once, and never shows it to others on the way.
stowline_write() {
  (umask 077 && rm -f "$1.new" && cat >"$1.new")
  chmod "$2" "$1.new"
  mv -f "$1.new" "$1"
}

# stowline_need PROGRAM PACKAGE
stowline_need() {
  local manager PATH=$PATH:/usr/sbin:/sbin
  ! command -v "$1" >/dev/null || return 0
  if command -v apt-get >/dev/null; then
    apt-get -qq update </dev/null || true
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install "$2" </dev/null || true
  else
    for manager in dnf yum zypper; do
      if command -v $manager >/dev/null && $manager install -y "$2" </dev/null; then break; fi
    done
  fi
  command -v "$1" >/dev/null || stowline_fail "$1 is missing, and the package $2 could not be installed"
}

stowline_begin start
[ "$(id -u)" -eq 0 ] || stowline_fail 'run this script as root'
stowline_work=$(mktemp -d)
trap stowline_end EXIT
