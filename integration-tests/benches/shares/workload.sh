# The steps, as functions of the shell that each guest runs. Those that write do so in `$new`.

# Prints the nanoseconds that a step takes.
timed() {
    began=$(date +%s%N)
    "$@"
    echo $(($(date +%s%N) - began))
}

# The large file does not fit into the guest's memory, so it is not read from there.
write() { dd if=/dev/zero of="$new/large" bs=1M count=512 status=none; }
read_back() { dd if="$new/large" of=/dev/null bs=1M status=none; }

create() {
    perl -e 'for (1 .. 1000) { open my $file, ">", "$ARGV[0]/$_" or die; print $file "x" x 4096 }' "$new"
}

walk() { [ "$(find "tree/$1" -type f -size -2 | wc -l)" = 10000 ]; }

import() {
    LD_LIBRARY_PATH=$PWD/python/lib python/bin/python3 -BES -c \
        'import argparse, asyncio, csv, email.parser, http.client, json, logging, tarfile, unittest'
}
