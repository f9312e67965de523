//! Reads resources of one kind by their names or ARNs, as many in a call as the API takes.
//!
//! What reconciles ask for while one call is under way shares the next. A resync also fills its
//! calls with what later reconciles are likely to ask for, so it needs one call for each batch.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, Priority, ReadQueues};

const KEYS_PER_CALL: usize = 20;
const FORGET_AFTER: Duration = Duration::from_mins(15);

/// Resources with their keys. `None` says that one does not exist, which fails the whole call.
pub(super) type Batch<T> = Option<Vec<(String, T)>>;

struct Reading<T> {
    began: Instant,
    /// `None` if the resource was not found.
    resource: Option<Arc<T>>,
    /// When a reconcile last had a use for it, if one ever had.
    used: Option<Instant>,
}

/// How old a reading may be.
#[derive(Clone, Copy)]
struct Freshness {
    as_of: Instant,
    /// Absence is never kept for later, since a new resource may just not be visible yet.
    asked: Instant,
}

impl<T> Reading<T> {
    fn is_fresh(&self, freshness: Freshness) -> bool {
        match self.resource {
            Some(_) => self.began >= freshness.as_of,
            None => self.began >= freshness.asked,
        }
    }
}

struct State<T> {
    known: HashMap<String, Reading<T>>,
    /// The keys that callers in the queues will ask for.
    waiting: BTreeSet<String>,
}

pub(super) struct BatchReader<T> {
    state: Mutex<State<T>>,
    queues: ReadQueues,
}

impl<T> Default for BatchReader<T> {
    fn default() -> Self {
        let state = State {
            known: HashMap::new(),
            waiting: BTreeSet::new(),
        };
        Self {
            state: Mutex::new(state),
            queues: ReadQueues::default(),
        }
    }
}

impl<T> BatchReader<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the resource of each key, or `None` in the place of one that does not exist.
    pub(super) async fn read<F>(
        &self,
        keys: &[&str],
        as_of: Instant,
        describe: impl Fn(Vec<String>) -> F,
    ) -> Result<Vec<Option<Arc<T>>>, CloudError>
    where
        F: Future<Output = Result<Batch<T>, CloudError>>,
    {
        let freshness = Freshness {
            as_of,
            asked: Instant::now(),
        };
        let missing = self.lock().announce(keys, freshness);
        if !missing.is_empty() {
            let _turn = self.queues.enter().await;
            let to_read = self.lock().fill_up(missing, freshness);
            self.read_all(&to_read, describe).await?;
        }
        let mut state = self.lock();
        Ok(keys.iter().map(|key| state.take_up(key)).collect())
    }

    async fn read_all<F>(
        &self,
        keys: &[String],
        describe: impl Fn(Vec<String>) -> F,
    ) -> Result<(), CloudError>
    where
        F: Future<Output = Result<Batch<T>, CloudError>>,
    {
        let mut batches = Vec::from_iter(keys.chunks(KEYS_PER_CALL));
        while let Some(batch) = batches.pop() {
            let began = Instant::now();
            let found = describe(batch.to_vec()).await?;
            if found.is_none() && batch.len() > 1 {
                batches.extend(batch.chunks(batch.len().div_ceil(2)));
                continue;
            }
            let mut found = HashMap::<_, _>::from_iter(found.unwrap_or_default());
            let mut state = self.lock();
            state.forget_the_old();
            for key in batch {
                state.store(key, found.remove(key).map(Arc::new), began);
            }
        }
        Ok(())
    }

    /// Keeps resources that another call has shown, which began at `began`.
    pub(super) fn offer(&self, resources: Vec<(String, T)>, began: Instant) {
        let mut state = self.lock();
        for (key, resource) in resources {
            state.store(&key, Some(Arc::new(resource)), began);
        }
    }

    /// Says that the next resync will ask for these, although they were not read from here.
    pub(super) fn expect(&self, keys: &[String]) {
        let mut state = self.lock();
        for key in keys {
            state.take_up(key);
        }
    }

    /// A resource that has been deleted would fail the next call that it fills up.
    pub(super) fn forget(&self, key: &str) {
        self.lock().known.remove(key);
    }
}

impl<T> State<T> {
    fn has_fresh(&self, key: &str, freshness: Freshness) -> bool {
        let reading = self.known.get(key);
        reading.is_some_and(|reading| reading.is_fresh(freshness))
    }

    /// Returns the keys that need a call, and lets other callers know of them.
    fn announce(&mut self, keys: &[&str], freshness: Freshness) -> BTreeSet<String> {
        let mut missing = BTreeSet::new();
        for key in keys {
            match self.known.get_mut(*key) {
                // It must not be forgotten while the others are read.
                Some(reading) if reading.is_fresh(freshness) => {
                    reading.used = Some(freshness.asked);
                }
                _ => {
                    missing.insert((*key).to_owned());
                }
            }
        }
        self.waiting.extend(missing.iter().cloned());
        missing
    }

    /// Returns the keys that are still missing, and others' for the room in the last call.
    fn fill_up(&mut self, mut keys: BTreeSet<String>, freshness: Freshness) -> Vec<String> {
        self.waiting.retain(|key| !keys.contains(key));
        keys.retain(|key| !self.has_fresh(key, freshness));
        let full = keys.len().next_multiple_of(KEYS_PER_CALL);
        while keys.len() < full
            && let Some(key) = self.waiting.pop_first()
        {
            if !self.has_fresh(&key, freshness) {
                keys.insert(key);
            }
        }
        if Priority::current().is_routine() {
            let mut in_use = self.known.iter().filter(|(_, reading)| {
                reading.resource.is_some()
                    && reading.used.is_some_and(is_recent)
                    && !reading.is_fresh(freshness)
            });
            while keys.len() < full
                && let Some((key, _)) = in_use.next()
            {
                keys.insert(key.clone());
            }
        }
        Vec::from_iter(keys)
    }

    /// Another queue may have read the same resource later, and that reading stays.
    fn store(&mut self, key: &str, resource: Option<Arc<T>>, began: Instant) {
        let old = self.known.get(key);
        if old.is_none_or(|old| old.began <= began) {
            let reading = Reading {
                began,
                resource,
                used: old.and_then(|old| old.used),
            };
            self.known.insert(key.to_owned(), reading);
        }
    }

    fn take_up(&mut self, key: &str) -> Option<Arc<T>> {
        let reading = self.known.get_mut(key)?;
        reading.used = Some(Instant::now());
        reading.resource.clone()
    }

    fn forget_the_old(&mut self) {
        self.known
            .retain(|_, reading| is_recent(reading.began) || reading.used.is_some_and(is_recent));
    }
}

fn is_recent(time: Instant) -> bool {
    time.elapsed() < FORGET_AFTER
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    /// Each resource is the number of the call that has read it.
    #[derive(Default)]
    struct Account {
        reader: BatchReader<usize>,
        calls: Cell<usize>,
        deleted: RefCell<Vec<String>>,
    }

    impl Account {
        /// Reads 100 resources one after another. Returns the calls, and the resources found.
        async fn round(&self, priority: Priority) -> (usize, usize) {
            tokio::time::advance(Duration::from_mins(5)).await;
            let as_of = Instant::now();
            let before = self.calls.get();
            let describe = |keys: Vec<String>| async move {
                let call = self.calls.replace(self.calls.get() + 1);
                let all_exist = keys.iter().all(|key| !self.deleted.borrow().contains(key));
                Ok(all_exist.then(|| keys.into_iter().map(|key| (key, call)).collect()))
            };
            let mut found = 0;
            for number in 0..100 {
                let key = number.to_string();
                let keys = [key.as_str()];
                let read = priority.scope(self.reader.read(&keys, as_of, describe));
                for call in read.await.unwrap().into_iter().flatten() {
                    assert!(*call >= before, "{key} is from an earlier round");
                    found += 1;
                }
            }
            (self.calls.get() - before, found)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_resync_reads_ahead() {
        let account = Account::default();
        assert_eq!(account.round(Priority::Change).await, (100, 100));
        for _ in 0..5 {
            assert_eq!(account.round(Priority::Routine).await, (5, 100));
        }
        assert_eq!(account.round(Priority::Change).await, (100, 100));
    }

    #[tokio::test(start_paused = true)]
    async fn a_deleted_resource_hides_no_other_and_fills_up_no_later_call() {
        let account = Account::default();
        account.round(Priority::Change).await;
        account.deleted.borrow_mut().push("99".to_owned());
        assert_eq!(account.round(Priority::Routine).await.1, 99);
        assert_eq!(account.round(Priority::Routine).await, (6, 99));
    }

    #[tokio::test(start_paused = true)]
    async fn what_nobody_has_asked_for_is_not_read_ahead() {
        let account = Account::default();
        let others = (0..1000).map(|number| (format!("other-{number}"), 0));
        account.reader.offer(others.collect(), Instant::now());
        account.round(Priority::Change).await;
        assert_eq!(account.round(Priority::Routine).await, (5, 100));
    }
}
