/* Setting a test up and tearing it down, and the steps that many tests take. */
#include "fixture.h"
#include "cuda/kernels.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

struct fixture fixture;
static struct job jobs[8];
static size_t job_count;
static atomic_bool gate_forced;

void pause_ms(long milliseconds)
{
    nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
}

int fixture_setup(void **state)
{
    (void)state;
    OK(cu.cuDevicePrimaryCtxRetain(&fixture.context, 0));
    OK(cu.cuCtxSetCurrent(fixture.context));
    OK(cu.cuStreamCreate(&fixture.stream, CU_STREAM_NON_BLOCKING));
    OK(cu.cuStreamCreate(&fixture.other_stream, CU_STREAM_NON_BLOCKING));
    OK(cu.cuMemAllocHost(&fixture.gate, sizeof(uint32_t)));
    OK(cu.cuMemAlloc(&fixture.scratch, CHUNK));
    OK(cu.cuModuleLoadData(&fixture.module, test_kernels_ptx));
    /* A real driver loads a kernel at its first use, and that waits for running ones. */
    OK(launch("set_flag", fixture.stream, (void *[]){&fixture.gate}));
    OK(launch("wait_flag", fixture.stream, (void *[]){&fixture.gate}));
    OK(cu.cuMemsetD8Async(fixture.scratch, 0, CHUNK, fixture.stream));
    OK(cu.cuStreamSynchronize(fixture.stream));
    return 0;
}

int fixture_teardown(void **state)
{
    (void)state;
    if (fixture.gate)
        open_gate();
    while (job_count > 0)
        job_result(&jobs[--job_count]);
    cu_graph graph = NULL;
    if (fixture.gate && cu.cuStreamEndCapture(fixture.stream, &graph) == CU_OK)
        cu.cuGraphDestroy(graph);
    int result = cu.cuDevicePrimaryCtxReset(0);
    owners_end(false);
    if (atomic_exchange(&gate_forced, false))
        fail_msg("a call waited for the blocked stream");
    return result;
}

static struct owner_message ask(struct owner *owner, struct owner_message message)
{
    assert_non_null(owner);
    assert_true(owner_call(owner, &message));
    OK(message.value);
    return message;
}

struct owner *start_owner(int pretend_pid)
{
    struct owner *owner = owners_take();
    ask(owner, (struct owner_message){.action = OWNER_START, .value = pretend_pid});
    return owner;
}

struct owner_message owner_alloc(struct owner *owner, enum owner_action action, size_t size,
                                 int byte)
{
    return ask(owner, (struct owner_message){.action = action, .size = size, .value = byte});
}

void owner_free(struct owner *owner, enum owner_action action, cu_ptr ptr)
{
    ask(owner, (struct owner_message){.action = action, .ptr = ptr});
}

cu_ptr open_handle(cu_handle handle)
{
    cu_ptr ptr = NULL;
    OK(cu.cuIpcOpenMemHandle(&ptr, handle, CU_IPC_LAZY_PEER_ACCESS));
    return ptr;
}

int open_result(cu_handle handle)
{
    cu_ptr ptr = NULL;
    return cu.cuIpcOpenMemHandle(&ptr, handle, CU_IPC_LAZY_PEER_ACCESS);
}

int first_byte(cu_ptr ptr)
{
    unsigned char byte = 0;
    OK(cu.cuMemcpyDtoH(&byte, ptr, 1));
    return byte;
}

uint64_t attribute(int which, cu_ptr ptr)
{
    uint64_t value = 0;
    OK(cu.cuPointerGetAttributes(1, &which, (void *[]){&value}, ptr));
    return value;
}

size_t free_bytes(void)
{
    size_t available = 0;
    size_t total = 0;
    OK(cu.cuMemGetInfo(&available, &total));
    return available;
}

bool came_back(size_t before)
{
    return free_bytes() > before + LARGE / 4 * 3;
}

int launch(const char *kernel, cu_stream stream, void **arguments)
{
    void *function = NULL;
    int result = cu.cuModuleGetFunction(&function, fixture.module, kernel);
    return result ? result
                  : cu.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

/* Turns a call that waits, though it should not, from a hang into a failure. */
static void force_gate(int signal_number)
{
    (void)signal_number;
    gate_forced = true;
    open_gate();
}

void block_stream(void)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = force_gate, .sa_flags = SA_RESTART}, NULL);
    alarm(10);
    __atomic_store_n((uint32_t *)fixture.gate, 0, __ATOMIC_SEQ_CST);
    OK(launch("wait_flag", fixture.stream, (void *[]){&fixture.gate}));
    assert_int_equal(cu.cuStreamQuery(fixture.stream), CU_NOT_READY);
}

void open_gate(void)
{
    alarm(0);
    __atomic_store_n((uint32_t *)fixture.gate, 1, __ATOMIC_SEQ_CST);
}

static void *run_job(void *argument)
{
    struct job *job = argument;
    job->result = cu.cuCtxSetCurrent(job->context);
    job->begun = true;
    if (job->result == CU_OK)
        job->result = job->call(job->argument);
    job->done = true;
    return NULL;
}

struct job *job_start(cu_context context, int (*call)(void *argument), void *argument)
{
    assert_true(job_count < sizeof(jobs) / sizeof(*jobs));
    struct job *job = &jobs[job_count];
    *job = (struct job){.context = context, .call = call, .argument = argument};
    assert_int_equal(pthread_create(&job->thread, NULL, run_job, job), 0);
    job_count++;
    return job;
}

void job_expect_waiting(struct job *job)
{
    EVENTUALLY(job->begun);
    if (fixture.gdr_path) {
        long unfinished = 0;
        for (size_t i = 0; i < job_count; i++)
            unfinished += !jobs[i].done;
        EVENTUALLY(job->done || DOUBLE(double_count)(DOUBLE_WAITING_CALLS) == unfinished);
    } else {
        pause_ms(200);
    }
    assert_false(job->done);
}

int job_result(struct job *job)
{
    EVENTUALLY(job->done);
    if (!job->joined)
        pthread_join(job->thread, NULL);
    job->joined = true;
    return job->result;
}
