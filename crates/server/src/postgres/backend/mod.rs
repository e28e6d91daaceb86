//! One connection's response to each message.
//!
//! `state` defines [`Backend`]. `dispatch`, `prepare`, `execute` and `control` add its methods, and each
//! of them calls only the later ones.

mod control;
mod copy;
mod cursor;
mod dispatch;
mod execute;
mod plan_cost;
mod portal;
mod prepare;
mod state;
mod statement;
mod transaction;

pub(super) use state::Backend;
