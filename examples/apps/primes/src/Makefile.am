bin_PROGRAMS = primes
primes_SOURCES = primes.c
