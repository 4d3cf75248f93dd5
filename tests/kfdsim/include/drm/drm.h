/* linux/kfd_ioctl.h includes <drm/drm.h>, which Debian 12 has only under libdrm's name. */
#include <libdrm/drm.h>
