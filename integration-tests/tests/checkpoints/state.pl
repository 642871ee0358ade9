# Has a file open in every way, waits for the file `go`, and says what is left of each.
use Fcntl qw(:DEFAULT :flock);
use IO::Socket::INET;
$| = 1;
sub opened { open(my $file, $_[0], $_[1]) or die "$_[1]: $!"; $file }
sub next_of { my $count = sysread($_[0], my $bytes, 4); defined $count ? $bytes : "$!" }

my %files = map { $_ => opened("<", $_) } qw(kept replaced rewritten);
next_of($_) for values %files;
my ($written, $locked, $nameless, $own) = map { opened("+>", $_) } qw(written locked nameless /var/tmp/own);
unlink "nameless";
syswrite($_, "headtail") and sysseek($_, 4, 0) for $written, $nameless, $own;
flock($written, LOCK_EX) or die;
my $range = pack("s s x4 q q i x4", F_WRLCK, 0, 10, 5, 0);
fcntl($locked, F_SETLK, $range) or die;
my ($guard, $linked) = map { opened(">", $_) } qw(guard linked);
flock($_, LOCK_EX) or die for $guard, $files{rewritten};
link("linked", "other") and unlink "linked" or die;
my $outside = IO::Socket::INET->new("10.77.0.1:7000") or die;
my $secret = reverse "terces-s'ecila";
my $waiter = fork or do { close $linked; flock(opened("<", "contended"), LOCK_EX) or die; exit };
print "ready\n";

select(undef, undef, undef, 0.1) until -e "go";
print "$_: ", next_of($files{$_}), "\n" for sort keys %files;
print "nameless: ", next_of($nameless), "\nown: ", next_of($own), "\noutside: ", next_of($outside), "\n";
syswrite($written, "TAIL");
print "linked: ", syswrite($linked, "lost") // "$!", "\n";
close $linked;
flock($files{rewritten}, LOCK_UN) and flock(opened("<", "rewritten"), LOCK_EX | LOCK_NB) or die;
waitpid($waiter, 0);
print "waiter: $?\nsecret: $secret\n";
print "clock: ", abs(time - (stat "go")[9]) < 8 ? "set" : "late", "\n";
