# Times work in each directory that is named, and prints: SECONDS STEP DIRECTORY.
# The benchmark puts the number of `samples` in front.
# The large file does not fit into the guest's memory, so it is not read from there.
timed() {
    step=$1 began=$(date +%s%N)
    shift
    "$@"
    echo "$(($(date +%s%N) - began))e-9 $step $directory"
}

make_files() {
    perl -e 'for (1 .. 1000) { open my $file, ">", "$ARGV[0]/$_" or die; print $file "x" x 4096 }' "$1"
}

set -e
for _ in $(seq "$samples"); do
    for directory; do
        mkdir "$directory/many"
        timed write dd if=/dev/zero of="$directory/large" bs=1M count=512 status=none
        timed read dd if="$directory/large" of=/dev/null bs=1M status=none
        timed create make_files "$directory/many"
        rm -r "$directory/large" "$directory/many"
    done
done
