AC_INIT([primes], m4_esyscmd_s([cat VERSION]))
AM_INIT_AUTOMAKE([foreign no-dependencies])
AC_PROG_CC
AC_ARG_ENABLE([sieve],
  [AS_HELP_STRING([--enable-sieve], [count with a sieve, which is faster and takes more memory])])
AS_IF([test "$enable_sieve" = yes], [AC_DEFINE([USE_SIEVE], [1], [Count with a sieve.])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
