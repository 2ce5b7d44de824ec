#!/usr/bin/env bash
# The baseline: export, prove and delete one day with psql, pigz, aws and openssl.
# EXPORT selects the day's lines. It runs at READ_URL, which may be a standby.
# DELETES selects the statements that remove the rows, one for each batch.
set -euo pipefail
export PGOPTIONS="-c jit=off -c work_mem=256MB -c synchronize_seqscans=off -c wal_compression=lz4"
sql() { psql "$DATABASE_URL" --no-psqlrc --quiet --set ON_ERROR_STOP=1 "$@"; }
s3() { aws --endpoint-url "$ENDPOINT_URL" s3 cp --quiet "$@"; }
# CSV with quote and delimiter bytes that JSON never holds, so that nothing is escaped.
lines() { DATABASE_URL=$READ_URL sql --command "copy ($EXPORT) to stdout (format csv, quote e'\x01', delimiter e'\x02')"; }

lines | pigz -1 | s3 - "$OBJECT"

exec 3< <(lines | openssl dgst -sha256)
stored=$(s3 "$OBJECT" - | pigz -d | openssl dgst -sha256)
[ "$stored" = "$(cat <&3)" ]

sql <<< "$DELETES \\gexec"
