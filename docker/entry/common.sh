# shellcheck shell=bash disable=SC2034
# Sourced by the entry scripts.
keys=${DCSA_KEYS:-/keys}
port=2222 # an ordinary user cannot listen on 22
