//! The commands that a guest has in place of its host's. Each is a link to this program.
//!
//! ```text
//! srun --socket--> runner ==a connection that the keeper has offered==> keeper --> the host's srun
//!                    ^                                                                   |
//!                    +================ exec, as each of its tasks <----------------------+
//! ```

mod arguments;
mod entrypoint;
mod links;
mod module;
mod run;
mod step;
mod sudo;
mod turns;

pub(crate) use arguments::{HOST_COMMANDS, operand, wrapped_command};
pub(crate) use links::{link, put_on_path};
pub(crate) use run::{SOCKET, is_stand_in, run};
pub(crate) use step::keep_inside as keep_steps_inside;
pub(crate) use turns::serve as serve_turns;
