cd /
# The node file has a line for each task. For each host: its first line, from 0, and its cores.
layout=$(awk '!tasks[$0]++ { name[hosts] = $0; first[hosts++] = NR - 1 } BEGIN { hosts = 0 }
    END { for (i = 0; i < hosts; i++) print first[i] ":" tasks[name[i]] * @PER_TASK@ }' "$PBS_NODEFILE")
set -- "$@" --hosts $(($(echo "$layout" | wc -l)))
position=0
for host in $layout; do
    if [ $position = 0 ]; then
        own=${host#*:}
    else
        # A task gets none of this script's variables, and outlives the pbsdsh that started it.
        pbsdsh -o -n "${host%:*}" -- /usr/bin/env "PATH=$PATH" "@TOKEN@=$@TOKEN@" \
            "$@" --position $position --cores "${host#*:}" </dev/null || exit
    fi
    position=$((position + 1))
done
exec "$@" --position 0 --cores "$own"
