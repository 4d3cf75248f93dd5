/* Tables that the double leaves empty. An old loader rejects a driver that lacks any of them. */
#include "control.h"

#define EMPTY(getter)                                                                              \
    DOUBLE_EXPORT int getter##ProcAddrTable(int version, void *table)                              \
    {                                                                                              \
        (void)version;                                                                             \
        (void)table;                                                                               \
        return 0;                                                                                  \
    }

EMPTY(zeGetCommandQueue)
EMPTY(zeGetDeviceExp)
EMPTY(zeGetEventExp)
EMPTY(zeGetFabricEdgeExp)
EMPTY(zeGetFabricVertexExp)
EMPTY(zeGetFence)
EMPTY(zeGetImageExp)
EMPTY(zeGetImage)
EMPTY(zeGetKernelExp)
EMPTY(zeGetKernel)
EMPTY(zeGetModuleBuildLog)
EMPTY(zeGetModule)
EMPTY(zeGetSampler)
EMPTY(zesGetDiagnostics)
EMPTY(zesGetDriver)
EMPTY(zesGetEngine)
EMPTY(zesGetFabricPort)
EMPTY(zesGetFan)
EMPTY(zesGetFirmware)
EMPTY(zesGetFrequency)
EMPTY(zesGetLed)
EMPTY(zesGetPerformanceFactor)
EMPTY(zesGetPower)
EMPTY(zesGetPsu)
EMPTY(zesGetRas)
EMPTY(zesGetScheduler)
EMPTY(zesGetStandby)
EMPTY(zesGetTemperature)
EMPTY(zetGetCommandList)
EMPTY(zetGetContext)
EMPTY(zetGetDebug)
EMPTY(zetGetDevice)
EMPTY(zetGetKernel)
EMPTY(zetGetMetricGroupExp)
EMPTY(zetGetMetricGroup)
EMPTY(zetGetMetric)
EMPTY(zetGetMetricQueryPool)
EMPTY(zetGetMetricQuery)
EMPTY(zetGetMetricStreamer)
EMPTY(zetGetModule)
EMPTY(zetGetTracerExp)
