#!/usr/bin/env bash
# nightly.sh JOB FOLDER [FLAGS]: updates the last night's vectors, and writes each user's top 20.
set -euo pipefail
job=$1 folder=$2
shift 2
tonight=$folder/${NIGHT:-$(date -u +%F)}
[[ -e $tonight/top-20.tsv ]] && exit

init=()
for done in "$folder"/*/top-20.tsv; do
  [[ -e $done && $done < $tonight ]] && init=(--init "${done%/*}")
done

# A stop must reach the training, so that it saves.
trainshed train "$job" "$@" "${init[@]}" --out "$tonight" &
trap 'kill $!; wait $!; exit' TERM
wait $!
trainshed recommend "$tonight" --all --top 20 --out "$tonight/top-20.tsv"
