/* No GPU code is executed. The runtimes' own copy, fill and stream kernels are recognised, and
 * their effect is made from their arguments. Any other kernel stops the process. */
#include "sim.h"

#include <elf.h>

/* The loader keeps a code object's ELF header and dynamic symbols in front of its kernels. */
static const char *name_of(int gpu, uint64_t object)
{
    uint64_t base = object & -(uint64_t)PAGE, size = 1;
    char *image;
    while ((image = vm_translate(gpu, base, &size, false)) && memcmp(image, ELFMAG, SELFMAG))
        base -= PAGE;
    if (!image)
        return "(unnamed)";
    Elf64_Ehdr *header = (void *)image;
    Elf64_Phdr *segments = (void *)(image + header->e_phoff);
    uint64_t tables[DT_NUM] = {0};
    for (int i = 0; i < header->e_phnum; i++)
        if (segments[i].p_type == PT_DYNAMIC)
            for (Elf64_Dyn *entry = (void *)(image + segments[i].p_vaddr); entry->d_tag; entry++)
                if (entry->d_tag < DT_NUM)
                    tables[entry->d_tag] = entry->d_un.d_val;
    Elf64_Sym *symbols = (void *)(image + tables[DT_SYMTAB]);
    for (uint32_t i = 0; i < ((uint32_t *)(image + tables[DT_HASH]))[1]; i++)
        if (symbols[i].st_value == object - base)
            return image + tables[DT_STRTAB] + symbols[i].st_name;
    return "(unnamed)";
}

/* ROCr's three are bare code behind a 256-byte header, and differ in their register counts. */
static bool run_rocr(const uint32_t *descriptor, const uint64_t *a)
{
    unsigned vector = descriptor[12] & 0x3f, scalar = descriptor[12] >> 6 & 0xf;
    if (vector == 1)
        gpu_fill(a[0], a[2] - a[0], &a[3], 4);
    else
        gpu_copy(a[1], a[0], a[scalar == 3 ? 8 : 4] - a[0]);
    return true;
}

bool kernel_run(int gpu, uint64_t object, uint64_t arguments)
{
    const uint32_t *descriptor = gpu_at(object, 64, false);
    const uint64_t *a = gpu_at(arguments, 8, false);
    if (!descriptor[2] && descriptor[4] == 256) /* no size of arguments; the code follows */
        return run_rocr(descriptor, a);
    const char *name = name_of(gpu, object);
#define IS(kernel) (!strcmp(name, "__amd_rocclr_" kernel ".kd"))
    if (!IS("streamOpsWait"))
        trace("%s(%#lx, %#lx, %#lx, %#lx, %#lx, %#lx, %#lx, %#lx)", name, a[0], a[1], a[2], a[3],
              a[4], a[5], a[6], a[7]);
    if (IS("copyBuffer") && sim.hip >= 602) {
        gpu_copy(a[1], a[0], a[2]);
    } else if (IS("copyBuffer")) { /* up to 6.0 the size is in words, plus one, and a remainder */
        gpu_copy(a[1] + a[3], a[0] + a[2], sim.hip == 601 ? a[4] : (a[4] - 1) * 4 + (uint32_t)a[5]);
    } else if (IS("fillBufferAligned") && sim.hip >= 602) {
        size_t size = (uint32_t)a[2] * (a[2] >> 32);
        gpu_fill(a[0], a[3] - a[0], gpu_at(a[1], size, false), size);
    } else if (IS("fillBufferAligned")) { /* one pointer for each width, of which one is set */
        const uint64_t *rest = a + (sim.hip == 601 ? 5 : 4);
        int shift = 0;
        while (!a[shift])
            shift++;
        uint64_t to = a[shift] + (rest[2] << shift), size = (uint32_t)rest[1] << shift;
        gpu_fill(to, sim.hip == 601 ? rest[3] - to : rest[3] * size, gpu_at(rest[0], size, false),
                 size);
    } else if (IS("streamOpsWrite")) {
        gpu_fill(a[0] ? a[0] : a[1], a[0] ? 4 : 8, &a[2], 8);
    } else if (IS("streamOpsWait")) {
        uint64_t have = 0, width = a[0] ? UINT32_MAX : UINT64_MAX, want = a[2] & width,
                 mask = a[4] & width;
        memcpy(&have, gpu_at(a[0] ? a[0] : a[1], 4, false), a[0] ? 4 : 8);
        bool holds[] = {(have & mask) >= want, (have & mask) == want, have & mask & want,
                        ~(have | want) & mask};
        return holds[a[3] & 3];
    } else if (!IS("initHeap")) {
        say("kernel %s is not simulated", name), abort();
    }
    return true;
}
