//! Services, their Endpoints and slices, and what the DNS server answers from.

mod api_server;
mod declare;
mod dependency;
mod directory;
pub mod endpoints;
mod guard;
mod leftovers;
mod reconcile;
pub mod records;
mod released;
pub mod reservation;
mod shared;
mod slice_labels;
mod state;
mod translate;

pub use api_server::{api_ip, api_key, is_api};
pub use declare::declare;
pub use directory::unlisted_copies;
pub use state::Services;
pub use translate::cluster_ip;
