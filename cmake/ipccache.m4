# ipccache.m4 - finds libipccache for a configure script.
# SPDX-License-Identifier: MIT
#serial 1

# IPCCACHE_CHECK([MINIMUM-VERSION = 1.0], [MODE = link], [IF-FOUND], [IF-NOT-FOUND])
#
# Adds --with-ipccache[=DIR|yes|no|check]. With DIR or yes, configure fails unless it is found.
# MODE is `link`, or `dlopen` for a program that uses <ipccache/dlopen.h> and needs only the headers.
#
# Substitutes IPCCACHE_CPPFLAGS and IPCCACHE_LIBS, and sets $have_ipccache to yes or no. Defines
# HAVE_IPCCACHE. Under automake that is a conditional too, so call this outside any shell branch.
# In dlopen mode it also defines IPCCACHE_LIBRARY, the path for ipccache_dlopen().
AC_DEFUN([IPCCACHE_CHECK], [
AC_REQUIRE([AC_PROG_CC])dnl
m4_pushdef([ipccache_minimum], m4_default([$1], [1.0]))dnl
m4_pushdef([ipccache_mode], m4_default([$2], [link]))dnl
m4_bmatch(ipccache_minimum, [^1\(\.[0-9]+\)?\(\.[0-9]+\)?$], [],
  [m4_fatal([$0: the version must be 1, 1.MINOR or 1.MINOR.PATCH])])dnl
m4_case(ipccache_mode, [link], [], [dlopen], [],
  [m4_fatal([$0: the mode must be link or dlopen])])dnl

AC_ARG_WITH([ipccache],
  [AS_HELP_STRING([--with-ipccache@<:@=DIR@:>@],
    [use libipccache: DIR is its prefix; or yes, no or check @<:@default=check@:>@])],
  [], [with_ipccache=check])

have_ipccache=no
IPCCACHE_CPPFLAGS=
IPCCACHE_LIBS=
AS_IF([test "x$with_ipccache" != xno], [
  _IPCCACHE_LOCATE
  m4_if(ipccache_mode, [dlopen], [_IPCCACHE_FIND_DLOPEN])
  AS_IF([test "x$ipccache_lack" = x], [_IPCCACHE_TRY])
  AC_MSG_CHECKING([for libipccache ipccache_minimum or later])
  AS_IF([test "x$ipccache_lack" = x],
    [have_ipccache=yes
     AC_MSG_RESULT([yes])],
    [IPCCACHE_CPPFLAGS=
     IPCCACHE_LIBS=
     AC_MSG_RESULT([no: $ipccache_lack])
     AS_IF([test "x$with_ipccache" != xcheck],
       [AC_MSG_ERROR([--with-ipccache needs libipccache ipccache_minimum or later, but $ipccache_lack])])])
])

AC_SUBST([IPCCACHE_CPPFLAGS])
AC_SUBST([IPCCACHE_LIBS])
AC_PROVIDE_IFELSE([AM_INIT_AUTOMAKE],
  [AM_CONDITIONAL([HAVE_IPCCACHE], [test "x$have_ipccache" = xyes])])
AS_IF([test "x$have_ipccache" = xyes],
  [AC_DEFINE([HAVE_IPCCACHE], [1], [Define to 1 to use libipccache.])
   m4_if(ipccache_mode, [dlopen],
     [AC_DEFINE_UNQUOTED([IPCCACHE_LIBRARY], ["$ipccache_library"],
        [Where to load libipccache from.])])
   $3],
  [$4])
m4_popdef([ipccache_minimum], [ipccache_mode])dnl
])

# Sets the two flags and $ipccache_library from DIR, or else from pkg-config if that knows. This and
# the next two leave the cause of a failure in $ipccache_lack.
AC_DEFUN([_IPCCACHE_LOCATE], [
ipccache_lack=
ipccache_library=libipccache.so.1
IPCCACHE_LIBS=-lipccache
AS_CASE([$with_ipccache],
  [yes | check | ""],
  [AS_IF([${PKG_CONFIG:-pkg-config} --exists ipccache 2>&AS_MESSAGE_LOG_FD],
    [IPCCACHE_CPPFLAGS=`${PKG_CONFIG:-pkg-config} --cflags ipccache`
     IPCCACHE_LIBS=`${PKG_CONFIG:-pkg-config} --libs ipccache`])],
  [ipccache_prefix=`CDPATH= cd "$with_ipccache" 2>/dev/null && pwd`
   ipccache_libdir=
   for ipccache_dir in lib64 lib "lib/`$CC -print-multiarch 2>/dev/null`"; do
     AS_IF([test -f "$ipccache_prefix/$ipccache_dir/libipccache.so.1"],
       [ipccache_libdir=$ipccache_prefix/$ipccache_dir
        break])
   done
   dnl Without these two tests, a copy elsewhere on the machine would pass for the one in DIR.
   AS_IF([test "x$ipccache_prefix" = x || test ! -f "$ipccache_prefix/include/ipccache.h"],
     [ipccache_lack="there is no $with_ipccache/include/ipccache.h"],
     [test "x$ipccache_libdir" = x],
     [m4_if(ipccache_mode, [link],
        [ipccache_lack="there is no libipccache.so.1 under $with_ipccache"], [:])])
   dnl Naming the system's own folders would put them before those of other packages.
   AS_IF([test "x$ipccache_prefix" != x/usr],
     [IPCCACHE_CPPFLAGS="-I$ipccache_prefix/include"
      IPCCACHE_LIBS="-L$ipccache_libdir -Wl,-rpath,$ipccache_libdir -lipccache"
      ipccache_library=${ipccache_libdir:+$ipccache_libdir/}$ipccache_library])])
])

AC_DEFUN([_IPCCACHE_FIND_DLOPEN], [
ipccache_saved_LIBS=$LIBS
AC_SEARCH_LIBS([dlopen], [dl], [], [ipccache_lack="there is no dlopen"])
LIBS=$ipccache_saved_LIBS
AS_CASE([$ac_cv_search_dlopen], [-l*], [IPCCACHE_LIBS=$ac_cv_search_dlopen], [IPCCACHE_LIBS=])
])

# The header is judged by its version, and the library by a function of the release that is asked for.
AC_DEFUN([_IPCCACHE_TRY], [
m4_pushdef([ipccache_parts], m4_dquote(m4_unquote(m4_split(ipccache_minimum[.0.0], [\.]))))dnl
m4_pushdef([ipccache_number],
  m4_eval(m4_argn([2], ipccache_parts) * 1000 + m4_argn([3], ipccache_parts)))dnl
m4_pushdef([ipccache_function],
  m4_if(m4_eval(ipccache_number < 1000), [1], [ipccache_trim], [ipccache_trim_owner]))dnl
m4_pushdef([ipccache_header], m4_if(ipccache_mode, [link], [ipccache.h], [ipccache/dlopen.h]))dnl
m4_pushdef([ipccache_program], [AC_LANG_PROGRAM([[#include <]ipccache_header[>
#if IPCCACHE_VERSION_MAJOR != 1 || \
    IPCCACHE_VERSION_MINOR * 1000 + IPCCACHE_VERSION_PATCH < ]ipccache_number[
#error the version does not fit
#endif]], [m4_if(ipccache_mode, [link],
  [[void (*volatile function)(void) = (void (*)(void))]ipccache_function[; return !function;]],
  [[ipccache_api_t api; return ipccache_dlopen(&api, 0, 0) || !api.]ipccache_function[;]])])])dnl
ipccache_saved_CPPFLAGS=$CPPFLAGS
ipccache_saved_LIBS=$LIBS
CPPFLAGS="$IPCCACHE_CPPFLAGS $CPPFLAGS"
LIBS="$IPCCACHE_LIBS $LIBS"
AC_LANG_PUSH([C])
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <ipccache.h>]])],
  [AC_COMPILE_IFELSE([ipccache_program],
    [AC_LINK_IFELSE([ipccache_program], [],
      [ipccache_lack="the library is missing or too old"])],
    [ipccache_lack="its headers are too old"])],
  [ipccache_lack="ipccache.h was not found"])
AC_LANG_POP([C])
CPPFLAGS=$ipccache_saved_CPPFLAGS
LIBS=$ipccache_saved_LIBS
m4_popdef([ipccache_parts], [ipccache_number], [ipccache_function], [ipccache_header],
  [ipccache_program])dnl
])
