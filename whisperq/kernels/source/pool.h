// Threads that share out numbered tasks. No task's result depends on who runs it, so neither does the model's.
#pragma once
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

class Pool {
  public:
    explicit Pool(int threads) {
        try {
            while (size() < threads) workers.emplace_back([this] { serve(); });
        } catch (...) {
            stop();
            throw;
        }
    }
    ~Pool() { stop(); }
    int size() const { return int(workers.size()) + 1; }

    // The caller works too, and waits only for tasks that were begun. So a forked child, with no workers, still ends.
    void run(int count, const std::function<void(int)>& work) {
        if (count <= 1 || workers.empty() || busy.exchange(true)) {  // a second caller keeps to its own core
            for (int task = 0; task < count; task++) work(task);
            return;
        }
        job = &work;
        tasks = count;
        failed = false;
        unfinished = count;
        unclaimed = count;
        if (sleepers && getpid() == process) wake();
        work_off();
        for (int spins = 0; unfinished; spins++) relax(spins);
        bool short_of_memory = failed;
        busy = false;
        if (short_of_memory) throw std::bad_alloc();
    }

  private:
    // Long enough to stay awake from one decoder step to the next
    static constexpr std::chrono::microseconds SPIN{500};

    static void relax(int spins) {
        if (spins > 2000) std::this_thread::yield();  // there may be more threads than cores
    }

    void work_off() {
        for (int left = unclaimed; left > 0; left = unclaimed) {
            if (!unclaimed.compare_exchange_weak(left, left - 1)) continue;
            try {
                (*job)(tasks - left);
            } catch (const std::bad_alloc&) {
                failed = true;
            }
            unfinished--;
        }
    }

    void serve() {
        auto wanted = [this] { return unclaimed > 0 || stopping; };
        while (!stopping) {
            work_off();
            auto until = std::chrono::steady_clock::now() + SPIN;
            for (int spins = 1; !wanted(); spins++) {
                relax(spins);
                if (spins % 64 || std::chrono::steady_clock::now() < until) continue;
                std::unique_lock<std::mutex> held(lock);
                sleepers++;
                alarm.wait(held, wanted);
                sleepers--;
                break;
            }
        }
    }

    void wake() {
        std::lock_guard<std::mutex> held(lock);
        alarm.notify_all();
    }

    void stop() {
        stopping = true;
        wake();
        for (auto& worker : workers) worker.join();
    }

    const pid_t process = getpid();
    const std::function<void(int)>* job = nullptr;
    int tasks = 0;
    std::atomic<int> unclaimed{0}, unfinished{0}, sleepers{0};
    std::atomic<bool> busy{false}, failed{false}, stopping{false};
    std::mutex lock;
    std::condition_variable alarm;
    std::vector<std::thread> workers;
};
