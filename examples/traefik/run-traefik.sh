#!/bin/sh
# Runs Traefik on a node, with its routes from a cluster's feed. See docs/reaching-services.md.
set -eu

: "${STOWLINE_ENDPOINT:?set it to the URL of the server}"
: "${FEED_TOKEN:?set it to the output of: stowline feed token}"
: "${CLUSTER:=default}"
# For outside traffic. Write :80 to open it to other machines.
: "${OUTSIDE:=127.0.0.1:8080}"
# For calls between services. Containers know the bridge's gateway as host-gateway.
: "${INSIDE_PORT:=8081}"
: "${GATEWAY:=$(ip -4 -o address show docker0 | awk '{ sub("/.*", "", $4); print $4; exit }')}"
: "${GATEWAY:?set it to the address of the Docker bridge}"

# Variables, not flags, so that the token stays out of the process list.
export TRAEFIK_PROVIDERS_HTTP_ENDPOINT="$STOWLINE_ENDPOINT/feeds/$CLUSTER/traefik"
export TRAEFIK_PROVIDERS_HTTP_HEADERS_AUTHORIZATION="Bearer $FEED_TOKEN"
if [ -n "${AWS_CA_BUNDLE:-}" ]; then
  export TRAEFIK_PROVIDERS_HTTP_TLS_CA="$AWS_CA_BUNDLE"
fi
# Together these must stay well below the server's --deactivation-delay.
export TRAEFIK_PROVIDERS_HTTP_POLLINTERVAL=1s
export TRAEFIK_PROVIDERS_PROVIDERSTHROTTLEDURATION=1s

export TRAEFIK_ENTRYPOINTS_WEB_ADDRESS="$OUTSIDE"
export TRAEFIK_ENTRYPOINTS_INSIDE_ADDRESS="$GATEWAY:$INSIDE_PORT"
# A router is reachable from outside only if its labels ask for the entry point web.
export TRAEFIK_ENTRYPOINTS_INSIDE_ASDEFAULT=true

export TRAEFIK_GLOBAL_CHECKNEWVERSION=false
export TRAEFIK_GLOBAL_SENDANONYMOUSUSAGE=false

exec "${TRAEFIK:-traefik}"
