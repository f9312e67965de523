//! Says which steps of a plan may start, as others finish.

use super::step::{Stage, Step, StepIndex};

pub(crate) struct StepQueue<'a, R> {
    steps: &'a [Step<R>],
    /// For each step, how many steps and stages it still waits for.
    waits: Vec<usize>,
    /// For each step, those that wait for it.
    followers: Vec<Vec<StepIndex>>,
    stages: Vec<StageState>,
    /// The first stage that has a create or update left.
    current: Stage,
    ready: Vec<StepIndex>,
}

#[derive(Clone, Default)]
struct StageState {
    puts_left: usize,
    /// The deletions that wait for all earlier stages.
    deletes: Vec<StepIndex>,
}

impl<'a, R> StepQueue<'a, R> {
    pub(crate) fn new(steps: &'a [Step<R>]) -> Self {
        let last_stage = steps
            .iter()
            .map(|step| step.stage)
            .max()
            .unwrap_or_default();
        let mut queue = Self {
            steps,
            waits: vec![0; steps.len()],
            followers: vec![Vec::new(); steps.len()],
            stages: vec![StageState::default(); last_stage + 1],
            current: 0,
            ready: Vec::new(),
        };
        for (index, step) in steps.iter().enumerate() {
            queue.waits[index] = step.after.len();
            for earlier in &step.after {
                queue.followers[*earlier].push(index);
            }
            let stage = &mut queue.stages[step.stage];
            if step.deleted().is_none() {
                stage.puts_left += 1;
            } else if step.stage > 0 {
                stage.deletes.push(index);
                queue.waits[index] += 1;
            }
            if queue.waits[index] == 0 {
                queue.ready.push(index);
            }
        }
        queue.open_stages();
        queue
    }

    /// The steps that have become free to start since the last call, in the plan's order.
    pub(crate) fn take_ready(&mut self) -> Vec<StepIndex> {
        self.ready.sort_unstable();
        std::mem::take(&mut self.ready)
    }

    /// Notes that a step has succeeded.
    pub(crate) fn finish(&mut self, index: StepIndex) {
        for follower in std::mem::take(&mut self.followers[index]) {
            self.release(follower);
        }
        let step = &self.steps[index];
        if step.deleted().is_none() {
            self.stages[step.stage].puts_left -= 1;
            self.open_stages();
        }
    }

    fn open_stages(&mut self) {
        while self.current + 1 < self.stages.len() && self.stages[self.current].puts_left == 0 {
            self.current += 1;
            for delete in std::mem::take(&mut self.stages[self.current].deletes) {
                self.release(delete);
            }
        }
    }

    fn release(&mut self, index: StepIndex) {
        self.waits[index] -= 1;
        if self.waits[index] == 0 {
            self.ready.push(index);
        }
    }
}
