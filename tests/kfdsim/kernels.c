/* No GPU code is executed. The runtimes' own copy, fill and stream kernels are recognised, and
 * their effect is made from their arguments. Any other kernel stops the process. */
#include "sim.h"

#include <elf.h>

#define UNNAMED "(unnamed)"

/* Words of a kernel's descriptor. */
enum {
    DESCRIPTOR_ARGUMENT_BYTES = 2,
    DESCRIPTOR_CODE_OFFSET = 4,
    DESCRIPTOR_REGISTERS = 12,
    DESCRIPTOR_WORDS = 16
};

/* The loader keeps a code object's ELF header and dynamic symbols in front of its kernels. */
static const char *kernel_name(int gpu, uint64_t object)
{
    uint64_t base = object / PAGE * PAGE;
    uint64_t size = 1;
    const char *image;
    while ((image = vm_translate(gpu, base, &size, false)) && memcmp(image, ELFMAG, SELFMAG) != 0)
        base -= PAGE;
    if (!image)
        return UNNAMED;

    const Elf64_Ehdr *header = (const void *)image;
    const Elf64_Phdr *segments = (const void *)(image + header->e_phoff);
    uint64_t tables[DT_NUM] = {0};
    for (int i = 0; i < header->e_phnum; i++) {
        const Elf64_Dyn *entry = (const void *)(image + segments[i].p_vaddr);
        for (; segments[i].p_type == PT_DYNAMIC && entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag < DT_NUM)
                tables[entry->d_tag] = entry->d_un.d_val;
    }
    const Elf64_Sym *symbols = (const void *)(image + tables[DT_SYMTAB]);
    uint32_t symbol_count = ((const uint32_t *)(image + tables[DT_HASH]))[1];
    for (uint32_t i = 0; i < symbol_count; i++)
        if (symbols[i].st_value == object - base)
            return image + tables[DT_STRTAB] + symbols[i].st_name;
    return UNNAMED;
}

/* ROCr's fill and its two copies have no names, but differ in their register counts. A copy works
 * in phases, and its arguments are the source and destination at which each begins. */
static void kernel_run_rocr(const uint32_t *descriptor, const uint64_t *args)
{
    bool fill = (descriptor[DESCRIPTOR_REGISTERS] & 0x3f) == 1;
    bool aligned = (descriptor[DESCRIPTOR_REGISTERS] >> 6 & 0xf) == 3;
    if (fill)
        gpu_fill(args[0], args[2] - args[0], &args[3], sizeof(uint32_t));
    else
        gpu_copy(args[1], args[0], args[aligned ? 8 : 4] - args[0]);
}

/* Source and destination; then, before 6.2, an offset into each; then the size. Before 6.1 that is
 * in words, plus one, and a remainder in bytes follows. */
static void kernel_copy(const uint64_t *args)
{
    if (sim.hip_release >= 602)
        gpu_copy(args[1], args[0], args[2]);
    else if (sim.hip_release == 601)
        gpu_copy(args[1] + args[3], args[0] + args[2], args[4]);
    else
        gpu_copy(args[1] + args[3], args[0] + args[2], (args[4] - 1) * 4 + (uint32_t)args[5]);
}

/* Destination, pattern, the pattern's elements and their width, and the destination's end. */
static void kernel_fill(const uint64_t *args)
{
    size_t pattern_size = (uint32_t)args[2] * (args[2] >> 32);
    gpu_fill(args[0], args[3] - args[0], gpu_at(args[1], pattern_size, false), pattern_size);
}

/* Before 6.2: a destination for each width of element, of which one is set; the pattern; its
 * elements; an offset in elements; and a count of patterns, which 6.1 replaced by the end. */
static void kernel_fill_by_width(const uint64_t *args)
{
    const uint64_t *rest = args + (sim.hip_release == 601 ? 5 : 4);
    unsigned log_width = 0;
    while (!args[log_width])
        log_width++;
    uint64_t to = args[log_width] + (rest[2] << log_width);
    size_t pattern_size = (size_t)(uint32_t)rest[1] << log_width;
    uint64_t size = sim.hip_release == 601 ? rest[3] - to : rest[3] * pattern_size;
    gpu_fill(to, size, gpu_at(rest[0], pattern_size, false), pattern_size);
}

/* Both stream operations begin with a pointer to 32 bits, one to 64 bits, and the value. */
static void kernel_write_value(const uint64_t *args)
{
    size_t size = args[0] ? sizeof(uint32_t) : sizeof(uint64_t);
    memcpy(gpu_at(args[0] ? args[0] : args[1], size, true), &args[2], size);
}

/* The condition and a mask follow. */
static bool kernel_value_has_come(const uint64_t *args)
{
    size_t size = args[0] ? sizeof(uint32_t) : sizeof(uint64_t);
    uint64_t width = args[0] ? UINT32_MAX : UINT64_MAX;
    uint64_t wanted = args[2] & width;
    uint64_t mask = args[4] & width;
    uint64_t value = 0;
    memcpy(&value, gpu_at(args[0] ? args[0] : args[1], size, false), size);
    const bool holds[] = {(value & mask) >= wanted, (value & mask) == wanted, value & mask & wanted,
                          ~(value | wanted) & mask};
    return holds[args[3] & 3];
}

bool kernel_run(int gpu, uint64_t object, uint64_t arguments)
{
    const uint32_t *descriptor = gpu_at(object, DESCRIPTOR_WORDS * sizeof(*descriptor), false);
    const uint64_t *args = gpu_at(arguments, sizeof(*args), false);
    /* ROCr's kernels are bare code behind a header of 256 bytes. */
    if (descriptor[DESCRIPTOR_ARGUMENT_BYTES] == 0 && descriptor[DESCRIPTOR_CODE_OFFSET] == 256) {
        kernel_run_rocr(descriptor, args);
        return true;
    }

    const char *name = kernel_name(gpu, object);
#define IS(kernel) (strcmp(name, "__amd_rocclr_" kernel ".kd") == 0)
    if (IS("streamOpsWait")) /* It is polled, so it is not traced. */
        return kernel_value_has_come(args);
    sim_trace("%s(%#lx, %#lx, %#lx, %#lx, ...)", name, args[0], args[1], args[2], args[3]);
    if (IS("copyBuffer")) {
        kernel_copy(args);
    } else if (IS("fillBufferAligned")) {
        (sim.hip_release >= 602 ? kernel_fill : kernel_fill_by_width)(args);
    } else if (IS("streamOpsWrite")) {
        kernel_write_value(args);
    } else if (!IS("initHeap")) { /* That heap is for kernels that call malloc. */
        sim_log("kernel %s is not simulated", name);
        abort();
    }
    return true;
}
