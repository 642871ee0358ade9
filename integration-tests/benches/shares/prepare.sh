# Fills the current directory. Each sample gets its own names, of which no guest has cached anything.
python=$(readlink -f /usr/bin/python3)
mkdir -p first/python/bin first/python/lib first/tree/a first/tree/b
cp "$python" first/python/bin/python3
cp $(ldd "$python" | grep -o '/[^ ]*' | grep -v '/lib[cm]\.\|/ld-') first/python/lib
cp -a "/usr/lib/${python##*/}" first/python/lib
perl -e 'for $directory (map { ("first/tree/a/$_", "first/tree/b/$_") } 1 .. 200) {
    mkdir $directory; open $file, ">", "$directory/file-$_" or die for 1 .. 50 }'
for sample in $(seq "$samples"); do cp -al first "$sample"; done
