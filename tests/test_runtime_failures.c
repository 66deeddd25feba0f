// Fails each allocation and each Vulkan call in turn, under the runtime and under `kiln run`.
#define _GNU_SOURCE // for RTLD_NEXT

#include "cli/commands.h"
#include "tests/hand_plan.h"
#include "tests/model_text.h"

#include <dlfcn.h>
#include <stdlib.h>

// Allocations.

// The host's allocators: they count what is alive, and refuse the allocation with the number `failing`.
typedef struct {
    VkDevice device;
    int calls, failing, alive;
} Ledger;

static VKAPI_ATTR void *VKAPI_CALL ledger_allocate(void *user, size_t size, size_t alignment,
                                                   VkSystemAllocationScope scope) {
    (void)scope;
    Ledger *ledger = user;
    if (++ledger->calls == ledger->failing)
        return NULL;
    ledger->alive++;
    return aligned_alloc(alignment, (size / alignment + 1) * alignment);
}

static VKAPI_ATTR void VKAPI_CALL ledger_free(void *user, void *memory) {
    ((Ledger *)user)->alive -= memory != NULL;
    free(memory);
}

static VKAPI_ATTR void *VKAPI_CALL ledger_reallocate(void *user, void *memory, size_t size, size_t alignment,
                                                     VkSystemAllocationScope scope) {
    return memory ? realloc(memory, size) : ledger_allocate(user, size, alignment, scope);
}

static VkResult ledger_bind(void *user, VkBuffer buffer, VkImage image, void **allocation) {
    Ledger *ledger = user;
    VkDeviceMemory *memory = *allocation = ledger_allocate(user, sizeof *memory, sizeof *memory, 0);
    if (!memory)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    VkMemoryRequirements needs;
    if (buffer)
        vkGetBufferMemoryRequirements(ledger->device, buffer, &needs);
    else
        vkGetImageMemoryRequirements(ledger->device, image, &needs);
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size};
    while (!(needs.memoryTypeBits >> info.memoryTypeIndex & 1))
        info.memoryTypeIndex++;
    assert_int_equal(vkAllocateMemory(ledger->device, &info, NULL, memory), VK_SUCCESS);
    return buffer ? vkBindBufferMemory(ledger->device, buffer, *memory, 0)
                  : vkBindImageMemory(ledger->device, image, *memory, 0);
}

static void ledger_release(void *user, void *allocation) {
    vkFreeMemory(((Ledger *)user)->device, *(VkDeviceMemory *)allocation, NULL);
    ledger_free(user, allocation);
}

static kiln_device with_ledger(Fixture *fixture, Ledger *ledger, bool device_memory) {
    VkAllocationCallbacks callbacks = {ledger, ledger_allocate, ledger_reallocate, ledger_free};
    kiln_device device = fixture->device->handles;
    ledger->device = device.device;
    device.host_allocator = COPY(fixture->context, VkAllocationCallbacks, &callbacks, 1);
    if (device_memory)
        device.allocator = (kiln_allocator){ledger_bind, ledger_release, ledger};
    return device;
}

// The driver uses the same allocator, so this also makes its calls fail, one after another.
static void any_allocation_may_fail(void **state) {
    Fixture *fixture = make_fixture(state);
    for (int device_memory = 0; device_memory < 2; device_memory++) {
        int refusals = 0;
        for (int failing = 1, calls = 1; failing <= calls + 1; failing++) {
            Ledger ledger = {.failing = failing};
            kiln_device device = with_ledger(fixture, &ledger, device_memory);
            kiln_error error;
            kiln_status status = try_creating(fixture, &device, HOST_EXTENT, &error);
            assert_int_equal(ledger.alive, 0);
            calls = ledger.calls;
            refusals += status != KILN_OK;
            if (status != KILN_OK)
                assert_refused(status, &error, KILN_ERROR_MEMORY, " memory");
        }
        assert_true(refusals >= 8);
        print_message("%d allocations\n", refusals);
    }
    finish_silently(fixture);
}

// Vulkan's calls. This program defines those that can fail, in front of the loader's, which then hands these out too.

// Global, because a Vulkan call has no argument that could carry it.
static struct {
    int calls, failing;
    VkResult result;
    bool scribbles; // a failed call leaves rubbish in its result, as Vulkan allows
    int lookups, missing;
} faults;

static bool fails_now(void *made, size_t size) {
    if (++faults.calls != faults.failing)
        return false;
    if (made && faults.scribbles)
        memset(made, 0x5a, size);
    return true;
}

static PFN_vkVoidFunction real_function(const char *name) {
    PFN_vkVoidFunction function;
    void *address = dlsym(RTLD_NEXT, name);
    memcpy(&function, &address, sizeof function);
    return function;
}

#define REAL(name) ((PFN_vk##name)real_function("vk" #name))
#define MAKER(ROW, name, Info, Made) \
    ROW(name, (VkDevice a, const Info *b, const VkAllocationCallbacks *c, Made *d), (a, b, c, d), d)
#define CREATOR(ROW, Type) MAKER(ROW, Create##Type, Vk##Type##CreateInfo, Vk##Type)

// ROW(name, parameters, arguments, where its handle goes)
// clang-format off
#define FALLIBLE_CALLS(ROW) \
    CREATOR(ROW, Sampler) CREATOR(ROW, ShaderModule) CREATOR(ROW, DescriptorSetLayout) CREATOR(ROW, PipelineLayout) \
    CREATOR(ROW, DescriptorPool) CREATOR(ROW, Buffer) CREATOR(ROW, Image) CREATOR(ROW, ImageView) \
    CREATOR(ROW, CommandPool) MAKER(ROW, AllocateMemory, VkMemoryAllocateInfo, VkDeviceMemory) \
    ROW(CreateDevice, (VkPhysicalDevice a, const VkDeviceCreateInfo *b, const VkAllocationCallbacks *c, VkDevice *d), \
        (a, b, c, d), d) \
    ROW(CreateComputePipelines, (VkDevice a, VkPipelineCache b, uint32_t c, const VkComputePipelineCreateInfo *d, \
        const VkAllocationCallbacks *e, VkPipeline *f), (a, b, c, d, e, f), f) \
    ROW(AllocateDescriptorSets, (VkDevice a, const VkDescriptorSetAllocateInfo *b, VkDescriptorSet *c), (a, b, c), c) \
    ROW(AllocateCommandBuffers, (VkDevice a, const VkCommandBufferAllocateInfo *b, VkCommandBuffer *c), (a, b, c), c) \
    ROW(BindBufferMemory, (VkDevice a, VkBuffer b, VkDeviceMemory c, VkDeviceSize d), (a, b, c, d), NULL) \
    ROW(BindImageMemory, (VkDevice a, VkImage b, VkDeviceMemory c, VkDeviceSize d), (a, b, c, d), NULL) \
    ROW(MapMemory, (VkDevice a, VkDeviceMemory b, VkDeviceSize c, VkDeviceSize d, VkMemoryMapFlags e, void **f), \
        (a, b, c, d, e, f), f) \
    ROW(ResetCommandPool, (VkDevice a, VkCommandPool b, VkCommandPoolResetFlags c), (a, b, c), NULL) \
    ROW(BeginCommandBuffer, (VkCommandBuffer a, const VkCommandBufferBeginInfo *b), (a, b), NULL) \
    ROW(EndCommandBuffer, (VkCommandBuffer a), (a), NULL) \
    ROW(QueueSubmit, (VkQueue a, uint32_t b, const VkSubmitInfo *c, VkFence d), (a, b, c, d), NULL)
// clang-format on

#define DEFINE(name, parameters, arguments, made) \
    VKAPI_ATTR VkResult VKAPI_CALL vk##name parameters { \
        return fails_now(made, sizeof(void *)) ? faults.result : REAL(name) arguments; \
    }
FALLIBLE_CALLS(DEFINE) // NOLINT(readability-inconsistent-declaration-parameter-name): the macros share them

// A lost device has stopped, so this one must too.
VKAPI_ATTR VkResult VKAPI_CALL vkQueueWaitIdle(VkQueue queue) {
    VkResult result = REAL(QueueWaitIdle)(queue);
    return fails_now(NULL, 0) ? faults.result : result;
}

// `real` is the loader's answer.
static PFN_vkVoidFunction look_up(const char *name, PFN_vkVoidFunction real) {
#define ENTRY(name, ...) {"vk" #name, (PFN_vkVoidFunction)vk##name},
    static const struct {
        const char *name;
        PFN_vkVoidFunction function;
    } ours[] = {FALLIBLE_CALLS(ENTRY) ENTRY(GetDeviceProcAddr, _)};
    static const char *const infallible[] = {"vkGet", "vkCmd", "vkDestroy", "vkFree", "vkUpdate", "vkCreateDebug"};
    if (++faults.lookups == faults.missing)
        return NULL;
    for (int i = 0; i < COUNT_OF(ours); i++)
        if (strcmp(ours[i].name, name) == 0)
            return ours[i].function;
    for (int i = 0; i < COUNT_OF(infallible); i++)
        if (strncmp(name, infallible[i], strlen(infallible[i])) == 0)
            return real;
    fail_test("%s needs a row in FALLIBLE_CALLS", name);
}

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL vkGetDeviceProcAddr(VkDevice device, const char *pName) {
    return look_up(pName, REAL(GetDeviceProcAddr)(device, pName));
}

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL vkGetInstanceProcAddr(VkInstance instance, const char *pName) {
    return look_up(pName, REAL(GetInstanceProcAddr)(instance, pName));
}

static const struct {
    VkResult result;
    kiln_status status;
    const char *cause;
} failures[] = {{VK_ERROR_OUT_OF_DEVICE_MEMORY, KILN_ERROR_MEMORY, "out of device memory"},
                {VK_ERROR_DEVICE_LOST, KILN_ERROR_VULKAN, "the device was lost"},
                {VK_ERROR_UNKNOWN, KILN_ERROR_VULKAN, "the driver refused"}};

static void fail_call(int number, VkResult result, bool scribbles) {
    faults.calls = 0;
    faults.failing = number;
    faults.result = result;
    faults.scribbles = scribbles;
}

// The validation layers report a handle that is rubbish, or is left over.
static void any_vulkan_call_may_fail(void **state) {
    Fixture *fixture = make_fixture(state);
    Ledger ledger = {0};
    kiln_device device = with_ledger(fixture, &ledger, false);
    kiln_error error;
    fail_call(0, VK_SUCCESS, true);
    assert_int_equal(try_creating(fixture, &device, HOST_EXTENT, &error), KILN_OK);
    int calls = faults.calls;
    assert_true(calls > 30);
    for (int i = 0; i < calls * COUNT_OF(failures); i++) {
        fail_call(1 + i % calls, failures[i / calls].result, true);
        assert_refused(try_creating(fixture, &device, HOST_EXTENT, &error), &error, failures[i / calls].status,
                       failures[i / calls].cause);
        assert_int_equal(error.vulkan, faults.result);
        assert_int_equal(ledger.alive, 0);
    }
    print_message("%d calls\n", calls);
    faults.failing = 0;
    finish_silently(fixture);
}

static void any_vulkan_function_may_be_missing(void **state) {
    Fixture *fixture = make_fixture(state);
    for (faults.missing = 1;; faults.missing++) {
        faults.lookups = 0;
        kiln_error error;
        kiln_status status = try_creating(fixture, &fixture->device->handles, HOST_EXTENT, &error);
        if (faults.lookups < faults.missing)
            break;
        assert_refused(status, &error, KILN_ERROR_UNSUPPORTED, "the host's loader has no vk");
    }
    assert_true(faults.missing > 30);
    faults.missing = 0;
    finish_silently(fixture);
}

static void new_sizes_allocate_and_create_nothing(void **state) {
    Fixture *fixture = make_fixture(state);
    Ledger *ledger = NEW(fixture->context, Ledger, 1);
    kiln_device device = with_ledger(fixture, ledger, true);
    Host *host = make_host(fixture, &device);
    int calls = ledger->calls;
    for (uint32_t width = 1; width <= HOST_EXTENT.width; width++) {
        kiln_frame frame = host_frame(host, 0);
        frame.render = (VkExtent2D){width, 1 + width % HOST_EXTENT.height};
        VkCommandBuffer commands = device_begin(fixture->device);
        faults.calls = 0;
        assert_int_equal(kiln_context_record(host->views[0], commands, &frame, NULL), KILN_OK);
        assert_int_equal(faults.calls, 0);
        device_finish(fixture->device);
    }
    assert_int_equal(ledger->calls, calls);
    assert_pixel(first_pixel(host, 0), 24, 20, 11, 12);
    finish_silently(fixture);
}

// `kiln run`.

typedef struct {
    const char *folder, *model, *input, *output;
} Job;

// Its output is there already.
static Job make_job(Context *context, const char *output) {
    const char *folder = temporary_folder(context);
    Tensor picture = tensor_create(context, 1, 64, 64);
    uint64_t seed = 1;
    for (size_t i = 0; i < tensor_count(&picture); i++)
        picture.data[i] = random_unit(&seed);
    return (Job){folder,
                 write_model_text(context, folder,
                                  "{'version': 1, 'inputs': [{'name': 'x', 'channels': 1}], 'outputs': [{'name': 'y'}],"
                                  " 'state': [{'name': 'past', 'of': 'y', 'channels': 1}],"
                                  " 'layers': [{'name': 'y', 'type': 'add', 'inputs': ['x', 'past']}]}"),
                 write_tensor(context, folder, "in.npy", picture), write_text(context, folder, output, "earlier")};
}

static void assert_untouched(Context *context, const Job *job) {
    assert_string_equal(file_read(context, job->output, NOWHERE).data, "earlier");
    assert_int_equal(folder_list(context, job->folder, ".tmp").count, 0);
}

static void run_job(Context *context, void *argument) {
    const Job *job = argument;
    const char *words[] = {"run", job->model, job->input, "-o", job->output, "--profile", "portable"};
    Options options = options_parse(context, COUNT_OF(words), words);
    assert_int_equal(command_run(context, &options), EXIT_OK);
}

static void run_says_when_the_device_is_lost_at_any_call(void **state) {
    Job job = make_job(*state, "out.npy");
    int failing = 0;
    for (bool finished = false; !finished;) {
        Context *scratch = context_child(*state);
        fail_call(++failing, VK_ERROR_DEVICE_LOST, false);
        finished = context_try(scratch, run_job, &job);
        assert_int_equal(finished, faults.calls < failing);
        if (!finished) {
            assert_contains(context_error(scratch), "the device was lost");
            assert_untouched(scratch, &job);
        }
        context_destroy(scratch);
    }
    assert_true(failing > 50);
    print_message("%d calls\n", failing - 1);
    faults.failing = 0;
}

// A limit on the size of files stands in for the disk: either way, a write stops short.
static void run_says_when_the_disk_is_full(void **state) {
    static const char *const names[] = {"out.npy", "out.png", "out.exr", "out.jpg"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        Job job = make_job(*state, names[i]);
        Outcome outcome = RUN(*state, "sh", "-c", "trap '' XFSZ; ulimit -f 2; exec \"$@\"", "sh", "build/kiln", "run",
                              job.model, job.input, "-o", job.output, "--device", "cpu");
        assert_contains(assert_exit(outcome, 2).err,
                        arena_printf(*state, "%s: error: cannot write the file: File too large", job.output));
        assert_untouched(*state, &job);
    }
    Job job = make_job(*state, names[0]);
    Outcome outcome = RUN(*state, "sh", "-c", "exec \"$@\" >/dev/full", "sh", "build/kiln", "run", job.model, job.input,
                          "-o", job.output, "--device", "cpu", "--json");
    assert_contains(assert_exit(outcome, 2).err, "No space left on device");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(any_allocation_may_fail),
        CONTEXT_TEST(new_sizes_allocate_and_create_nothing),
        CONTEXT_TEST(any_vulkan_call_may_fail),
        CONTEXT_TEST(any_vulkan_function_may_be_missing),
        CONTEXT_TEST(run_says_when_the_device_is_lost_at_any_call),
        CONTEXT_TEST(run_says_when_the_disk_is_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
