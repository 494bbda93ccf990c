//! Threads for calls that another process can make hang.
//!
//! A path below a process's root waits for a file system that may never answer, and `maps` waits
//! for the process's memory lock. No signal or timeout ends such a call. So a monitor makes it on
//! a thread that it can do without, and each user can tie up only so many of those threads.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Jobs take one part in this many of a processor, and an [`Allowance`] of the passing time.
const SHARE: u32 = 10;
/// The processor time that jobs may take at full speed after a rest.
const BURST: Duration = Duration::from_secs(1);
/// For a thread that may demangle, which recurses deeply: as much as a main thread has.
pub const STACK_BYTES: usize = 8 << 20;

thread_local!(static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) });

/// Whether the calling thread runs a job, and so may wait for ever.
pub fn is_background_thread() -> bool {
    IS_BACKGROUND.get()
}

/// How many jobs run at once.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Jobs that have not stalled. A user who has no job running may always start one.
    pub active: usize,
    /// A job that has run for this long has stalled, and another may start beside it.
    pub stall_timeout: Duration,
    /// One user's jobs, stalled or not.
    pub per_user: usize,
    pub total: usize,
    /// Whether jobs rest so as to keep to a tenth of a processor.
    pub is_paced: bool,
}

impl Limits {
    /// For jobs that ordinarily take under a millisecond.
    pub const QUICK: Self = Self {
        active: 1,
        stall_timeout: Duration::from_millis(20),
        per_user: 16,
        total: 128,
        is_paced: true,
    };
}

type Job<T> = Box<dyn FnOnce() -> T + Send>;

struct Running<T> {
    user: u32,
    /// In the future while jobs have overdrawn their share of the processor.
    start: Instant,
    /// Until its thread takes it.
    job: Option<Job<T>>,
}

struct State<K, T> {
    limits: Limits,
    /// By user. None is empty.
    queues: BTreeMap<u32, VecDeque<(K, Job<T>)>>,
    last_user: u32,
    running: HashMap<K, Running<T>>,
    /// The jobs that are queued or running.
    unfinished: HashSet<K>,
    /// Those of them that no wait has covered.
    new: HashSet<K>,
    answers: Vec<(K, T)>,
    /// When the processor time that jobs have taken will be within their share.
    repaid: Instant,
}

struct Shared<K, T> {
    state: Mutex<State<K, T>>,
    finished: Condvar,
}

/// Jobs, at most one for each key, that give a `T` or never end. Users take turns.
///
/// A stalled job is noticed only in a call to this, so an owner with jobs keeps collecting.
pub struct Background<K, T>(Arc<Shared<K, T>>);

impl<K: Clone + Eq + Hash, T> State<K, T> {
    /// Moves the next job that may start to `running`.
    fn admit(&mut self) -> Option<K> {
        let (now, limits, running) = (Instant::now(), self.limits, &self.running);
        if running.len() >= limits.total {
            return None;
        }
        let active = running.values().filter(|job| now < job.start + limits.stall_timeout).count();
        let may_start = |user: &u32| {
            let own = running.values().filter(|job| job.user == *user).count();
            own == 0 || (own < limits.per_user && active < limits.active)
        };
        let later = self.queues.range(self.last_user..).filter(|(user, _)| **user > self.last_user);
        let user = later.chain(&self.queues).map(|(user, _)| *user).find(may_start)?;
        let queue = self.queues.get_mut(&user)?;
        let (key, job) = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&user);
        }
        let debt = self.repaid.saturating_duration_since(now).saturating_sub(BURST * SHARE);
        self.running.insert(key.clone(), Running { user, start: now + debt, job: Some(job) });
        self.last_user = user;
        Some(key)
    }
}

impl<K, T> Shared<K, T> {
    fn lock(&self) -> MutexGuard<'_, State<K, T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Clone + Eq + Hash, T> Shared<K, T> {
    /// Runs one admitted job, and then others for as long as one may start.
    fn work(&self, first: K) {
        IS_BACKGROUND.set(true);
        let (mut next, mut state) = (Some(first), self.lock());
        while let Some(key) = next
            && let Some(running) = state.running.get_mut(&key)
            && let Some(job) = running.job.take()
        {
            let rest = running.start.saturating_duration_since(Instant::now());
            drop(state);
            std::thread::sleep(rest);
            let before = processor_time();
            let answer = catch_unwind(AssertUnwindSafe(job));
            let cost = processor_time().saturating_sub(before);
            state = self.lock();
            if state.limits.is_paced {
                state.repaid = state.repaid.max(Instant::now()) + cost * SHARE;
            }
            state.running.remove(&key);
            state.unfinished.remove(&key);
            state.new.remove(&key);
            state.answers.extend(answer.map(|answer| (key, answer)));
            if state.new.is_empty() {
                self.finished.notify_all();
            }
            next = state.admit();
        }
    }
}

impl<K: Clone + Eq + Hash + Send + 'static, T: Send + 'static> Background<K, T> {
    /// Starts no thread until there is a job.
    pub fn new(limits: Limits) -> Self {
        let state = State {
            limits,
            queues: BTreeMap::new(),
            last_user: 0,
            running: HashMap::new(),
            unfinished: HashSet::new(),
            new: HashSet::new(),
            answers: Vec::new(),
            repaid: Instant::now(),
        };
        Self(Arc::new(Shared { state: Mutex::new(state), finished: Condvar::new() }))
    }

    /// Adds a job that `user` could make hang, unless one with this key is unfinished. Tells
    /// whether it was added.
    pub fn submit(&self, user: u32, key: K, job: impl FnOnce() -> T + Send + 'static) -> bool {
        let mut state = self.0.lock();
        let is_new = state.unfinished.insert(key.clone());
        if is_new {
            state.new.insert(key.clone());
            state.queues.entry(user).or_default().push_back((key, Box::new(job)));
            self.start_threads(&mut state);
        }
        is_new
    }

    /// Drops a job that has not begun.
    pub fn cancel(&self, key: &K) {
        let mut state = self.0.lock();
        if !state.running.contains_key(key) && state.unfinished.remove(key) {
            state.new.remove(key);
            state.queues.retain(|_, queue| {
                queue.retain(|(queued, _)| queued != key);
                !queue.is_empty()
            });
        }
    }

    /// Hands over the answers that have come.
    pub fn collect(&self) -> Vec<(K, T)> {
        let mut state = self.0.lock();
        self.start_threads(&mut state);
        std::mem::take(&mut state.answers)
    }

    /// Whether any job is unfinished, or any answer is not collected.
    pub fn is_busy(&self) -> bool {
        let state = self.0.lock();
        !state.unfinished.is_empty() || !state.answers.is_empty()
    }

    /// Waits for the jobs that were added since the last wait, so a hung job costs one wait.
    pub fn wait_for_new(&self, deadline: Instant) {
        self.wait(deadline, |state| state.new.is_empty());
    }

    pub fn wait_for_all(&self, deadline: Instant) {
        self.wait(deadline, |state| state.unfinished.is_empty());
    }

    fn wait(&self, deadline: Instant, is_done: impl Fn(&State<K, T>) -> bool) {
        let mut state = self.0.lock();
        while !is_done(&state)
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.start_threads(&mut state);
            let pause = left.min(state.limits.stall_timeout);
            let woken = self.0.finished.wait_timeout(state, pause);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.new.clear();
    }

    fn start_threads(&self, state: &mut State<K, T>) {
        while let Some(key) = state.admit() {
            let (shared, first) = (Arc::clone(&self.0), key.clone());
            let thread = std::thread::Builder::new().name("background".into());
            if thread.stack_size(STACK_BYTES).spawn(move || shared.work(first)).is_err() {
                if let Some(Running { user, job: Some(job), .. }) = state.running.remove(&key) {
                    state.queues.entry(user).or_default().push_front((key, job));
                }
                return;
            }
        }
    }
}

impl<K, T> Drop for Background<K, T> {
    fn drop(&mut self) {
        self.0.lock().queues.clear();
    }
}

/// The processor time that the calling thread has taken.
pub fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// How long a monitor may wait for jobs. What it spends comes back at a tenth of the passing time,
/// so a stream of hung jobs cannot slow every request.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    max: Duration,
    left: Duration,
    as_of: Instant,
}

impl Allowance {
    pub fn new(max: Duration) -> Self {
        Self { max, left: max, as_of: Instant::now() }
    }

    /// Calls `wait` with the time by which it must return.
    pub fn spend(&mut self, wait: impl FnOnce(Instant)) {
        let start = Instant::now();
        let left = (self.left + (start - self.as_of) / SHARE).min(self.max);
        wait(start + left);
        self.as_of = Instant::now();
        self.left = left.saturating_sub(self.as_of - start);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;

    use super::*;

    const LIMITS: Limits = Limits {
        active: 1,
        stall_timeout: Duration::from_millis(1),
        per_user: 3,
        total: 5,
        is_paced: true,
    };

    /// Adds a job that hangs while `gate` is locked for writing.
    fn hang(jobs: &Background<u32, ()>, user: u32, key: u32, gate: &Arc<RwLock<()>>) -> bool {
        let gate = Arc::clone(gate);
        jobs.submit(user, key, move || drop(gate.read()))
    }

    fn far() -> Instant {
        Instant::now() + Duration::from_secs(60)
    }

    fn wait_until_running(jobs: &Background<u32, ()>, count: usize) {
        while jobs.0.lock().running.len() < count {
            jobs.wait_for_all(Instant::now() + LIMITS.stall_timeout);
        }
        jobs.wait_for_all(Instant::now() + 10 * LIMITS.stall_timeout);
        assert_eq!(jobs.0.lock().running.len(), count);
    }

    #[test]
    fn hung_jobs_take_a_bounded_number_of_threads_and_leave_some_to_others() {
        let (jobs, gate) = (Background::new(LIMITS), Arc::new(RwLock::new(())));
        let closed = gate.write().unwrap();
        assert!(hang(&jobs, 7, 0, &gate) && !hang(&jobs, 7, 0, &gate));
        wait_until_running(&jobs, 1);
        jobs.submit(7, 100, || ());
        jobs.wait_for_new(far());
        assert_eq!(jobs.collect(), [(100, ())]);

        (1..20).for_each(|key| _ = hang(&jobs, 7, key, &gate));
        wait_until_running(&jobs, 3);
        jobs.submit(8, 101, || ());
        jobs.wait_for_new(far());
        assert_eq!(jobs.collect(), [(101, ())]);

        (20..30).for_each(|key| _ = hang(&jobs, key, key, &gate));
        wait_until_running(&jobs, 5);
        jobs.cancel(&19);
        drop(closed);
        jobs.wait_for_all(far());
        assert_eq!((jobs.collect().len(), jobs.is_busy()), (29, false));
    }

    #[test]
    fn a_job_waits_until_the_processor_time_of_earlier_ones_is_repaid() {
        let (jobs, start) = (Background::new(LIMITS), Instant::now());
        jobs.0.lock().repaid = start + BURST * SHARE;
        let cost = Duration::from_millis(20);
        jobs.submit(0, 0, move || while processor_time() < cost {});
        jobs.wait_for_all(far());
        jobs.submit(0, 1, || ());
        jobs.wait_for_all(far());
        assert!(start.elapsed() >= cost * (SHARE - 1));
    }
}
