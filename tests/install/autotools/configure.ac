dnl autoconf.sh fills in the capitals, and drops automake's line for a plain project.
AC_INIT([consumer], [1])
AM_INIT_AUTOMAKE([foreign no-dependencies])
IPCCACHE_CHECK([MINIMUM], [MODE], [echo "verdict: found"], [echo "verdict: absent"])
echo "left over: '$CPPFLAGS$LIBS'"
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
