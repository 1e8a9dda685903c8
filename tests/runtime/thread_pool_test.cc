#include "kiln/runtime/thread_pool.h"

#include <thread>

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "support.h"

namespace kiln::test {
namespace {

// How often each index ran, over rounds with every count. Some rounds find the threads asleep.
std::array<int, 4> CountRuns(ThreadPool& pool) {
  std::array<int, 4> runs{};
  for (int round = 0; round < 1000; ++round) {
    pool.Run(round % 5, [](void* counts, int index) { ++static_cast<int*>(counts)[index]; }, runs.data());
    if (round % 199 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return runs;
}

}  // namespace

TEST_CASE("a pool runs each task once, also for two callers at a time") {
  const std::shared_ptr<ThreadPool> pool = Must(ThreadPool::Create(4));
  std::array<int, 4> others{};
  std::thread other([&] { others = CountRuns(*pool); });
  CHECK(CountRuns(*pool) == std::array{800, 600, 400, 200});
  other.join();
  CHECK(others == std::array{800, 600, 400, 200});
}

TEST_CASE("a pool's size is checked") {
  CHECK(Must(ThreadPool::Create(1))->size() == 1);
  ExpectError(ThreadPool::Create(0), {"1 to 256"});
  ExpectError(ThreadPool::Create(257), {"257"});
}

#ifndef _WIN32
TEST_CASE("a forked child can use and drop an inherited pool") {
  std::shared_ptr<ThreadPool> pool = Must(ThreadPool::Create(4));
  const std::array<int, 4> expected = CountRuns(*pool);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // Ends a hang.
    const bool is_right = CountRuns(*pool) == expected;
    pool.reset();
    _exit(is_right ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}
#endif

}  // namespace kiln::test
