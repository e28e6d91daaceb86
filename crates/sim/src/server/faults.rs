//! Selects the requests that get a fault: by script, or at a seeded random rate.

use super::RequestKind;
use crate::{Fault, Faults};

/// The minimum number of requests between random token expiries: a renewed token must not expire at once.
const REQUESTS_BETWEEN_EXPIRIES: usize = 40;

/// A scripted fault, such as
/// `ScriptedFault::new(RequestKind::Instances, Fault::Status(503)).after_requests(2).with_repetitions(3)`.
#[derive(Clone, Debug)]
pub struct ScriptedFault {
    kind: RequestKind,
    fault: Fault,
    skip_count: usize,
    remaining_count: usize,
}

impl ScriptedFault {
    /// Fails the next request of this kind.
    pub fn new(kind: RequestKind, fault: Fault) -> Self {
        Self { kind, fault, skip_count: 0, remaining_count: 1 }
    }

    /// Lets this many requests of the kind pass first.
    pub fn after_requests(self, requests: usize) -> Self {
        Self { skip_count: requests, ..self }
    }

    /// Sets how many requests get the fault.
    pub fn with_repetitions(self, count: usize) -> Self {
        Self { remaining_count: count, ..self }
    }

    /// Repeats the fault until the simulator is reset.
    pub fn repeat_forever(self) -> Self {
        self.with_repetitions(usize::MAX)
    }
}

pub(super) struct FaultInjector {
    random: fastrand::Rng,
    script: Vec<ScriptedFault>,
    until_next_expiry: usize,
}

impl FaultInjector {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), script: Vec::new(), until_next_expiry: 0 }
    }

    pub fn set_seed(&mut self, seed: u64) {
        self.random.seed(seed);
    }

    pub fn add_scripted_fault(&mut self, scripted_fault: ScriptedFault) {
        self.script.push(scripted_fault);
    }

    pub fn select_fault(&mut self, kind: RequestKind, faults: &Faults) -> Option<Fault> {
        match self.take_scripted_fault(kind).or_else(|| self.draw_random_fault(kind, faults))? {
            Fault::ServerError => self.random.choice([500, 502, 503, 504]).map(Fault::Status),
            fault => Some(fault),
        }
    }

    fn take_scripted_fault(&mut self, kind: RequestKind) -> Option<Fault> {
        let mut selected = None;
        for scripted_fault in self
            .script
            .iter_mut()
            .filter(|scripted_fault| scripted_fault.kind == kind && scripted_fault.remaining_count > 0)
        {
            if scripted_fault.skip_count > 0 {
                scripted_fault.skip_count -= 1;
            } else if selected.is_none() {
                scripted_fault.remaining_count -= 1;
                selected = Some(scripted_fault.fault);
            }
        }
        selected
    }

    fn draw_random_fault(&mut self, kind: RequestKind, faults: &Faults) -> Option<Fault> {
        self.until_next_expiry = self.until_next_expiry.saturating_sub(1);
        if self.random.f64() >= faults.rate {
            return None;
        }
        let can_happen = |fault: &Fault| match fault {
            Fault::Status(408) => matches!(kind, RequestKind::Instances | RequestKind::Sync),
            Fault::ExpiredToken => kind != RequestKind::Token && self.until_next_expiry == 0,
            Fault::ShortPage if kind == RequestKind::Sync => true,
            Fault::ShortPage | Fault::EmptyPage => {
                matches!(kind, RequestKind::Instances | RequestKind::Datapoints | RequestKind::Schema)
            }
            _ => true,
        };
        let possible: Vec<Fault> = faults.kinds.iter().copied().filter(can_happen).collect();
        let fault = self.random.choice(possible)?;
        if fault == Fault::ExpiredToken {
            self.until_next_expiry = REQUESTS_BETWEEN_EXPIRIES;
        }
        Some(fault)
    }
}
