#!/bin/sh
# Starts `haproxy` or `api` in the directory that the two containers share.
set -eu

# The test bed reads the outcome of a start or a reload from these files.
[ -z "$LOG_TO_FILE" ] || exec >>"$1.log" 2>&1

# The API rewrites both files, so each program runs on a copy.
case $1 in
haproxy)
  [ -f haproxy.cfg ] || cp /seed/haproxy.cfg .
  # The test bed writes frozen.cfg, second.cfg and unchecked.cfg for the tests that ask for them.
  set -- -f "$PWD/haproxy.cfg"
  [ ! -f frozen.cfg ] || set -- -f "$PWD/frozen.cfg"
  [ ! -f second.cfg ] || set -- "$@" -f "$PWD/second.cfg"
  [ ! -f unchecked.cfg ] || set -- "$@" -f "$PWD/unchecked.cfg"
  exec /usr/local/sbin/haproxy -W -db -S "$PWD/m.sock" "$@"
  ;;
api)
  [ -f api.yaml ] || cp /seed/api.yaml .
  until [ -S m.sock ]; do sleep 1; done
  exec "$API_PROGRAM" -f "$PWD/api.yaml"
  ;;
*)
  echo "usage: start.sh haproxy|api" >&2
  exit 2
  ;;
esac
