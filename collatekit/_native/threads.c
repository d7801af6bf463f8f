// Long copies run without the GIL, and the longest on several threads. The threads live for one array, so there is
// no pool that a fork could leave broken.

#include "core.h"

enum { BYTES_WITHOUT_GIL = 1 << 19, BYTES_PER_THREAD = 2 << 20, BYTES_PER_TURN = 1 << 18, MAX_THREADS = 8 };

// Threads take the items in turns, so one that starts late or shares its core delays no other.
typedef struct {
  Task *task;
  const void *context;
  int64_t next, items, turn;
  bool declined;
  PyThread_type_lock lock;
} Queue;

typedef struct {
  Queue *queue;
  PyThread_type_lock running;
} Helper;

static void work(Queue *queue) {
  for (bool done = true;;) {
    PyThread_acquire_lock(queue->lock, WAIT_LOCK);
    if (!done) {
      queue->declined = true;
      queue->next = queue->items;
    }
    int64_t first = queue->next, stop = queue->next = Py_MIN(first + queue->turn, queue->items);
    PyThread_release_lock(queue->lock);
    if (first == stop) return;
    done = queue->task(queue->context, first, stop);
  }
}

static void help(void *argument) {
  Helper *helper = argument;
  work(helper->queue);
  PyThread_release_lock(helper->running);
}

static bool start_helper(Helper *helper, Queue *queue) {
  *helper = (Helper){queue, PyThread_allocate_lock()};
  if (!helper->running) return false;
  PyThread_acquire_lock(helper->running, WAIT_LOCK);
  if (PyThread_start_new_thread(help, helper) != (unsigned long)-1) return true;
  PyThread_free_lock(helper->running);
  return false;
}

// Run a task over all items, which together write `nbytes`. `count_threads` is None, or says how many may be used.
Status run_task(Task *task, const void *context, int64_t items, int64_t nbytes, PyObject *count_threads) {
  if (nbytes < BYTES_WITHOUT_GIL) return !nbytes || task(context, 0, items) ? DONE : DECLINED;
  int64_t threads = Py_MIN(Py_MIN(nbytes / BYTES_PER_THREAD, items), MAX_THREADS);
  int64_t allowed = 1;
  if (threads > 1 && count_threads != Py_None) {
    PyObject *answer = PyObject_CallNoArgs(count_threads);
    allowed = answer ? PyLong_AsLongLong(answer) : -1;
    Py_XDECREF(answer);
    if (PyErr_Occurred()) return FAILED;
  }
  Queue queue = {task, context, 0, items, items / (nbytes / BYTES_PER_TURN) + 1, false, PyThread_allocate_lock()};
  if (!queue.lock) {
    PyErr_NoMemory();
    return FAILED;
  }
  Helper helpers[MAX_THREADS];
  int started = 0;
  while (started + 1 < Py_MIN(threads, allowed) && start_helper(&helpers[started], &queue)) started++;
  Py_BEGIN_ALLOW_THREADS
  work(&queue);
  while (started--) {
    PyThread_acquire_lock(helpers[started].running, WAIT_LOCK);
    PyThread_free_lock(helpers[started].running);
  }
  Py_END_ALLOW_THREADS
  PyThread_free_lock(queue.lock);
  return queue.declined ? DECLINED : DONE;
}
