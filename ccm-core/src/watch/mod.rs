//! One watch per kind, feeding a cache that all controllers share.

mod cache;
mod follow;
mod history;
mod store;

use std::fmt::Debug;

pub(crate) use follow::{Progress, Watch};
pub(crate) use history::{History, Sighting};
use k8s_openapi::{Metadata, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::de::DeserializeOwned;
pub use store::Store;

/// A kind that can be watched: any built-in one, or a smaller type that is read from one.
pub trait Watched:
    kube::Resource<DynamicType = ()>
    + Metadata<Ty = ObjectMeta>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Watched for K where
    K: kube::Resource<DynamicType = ()>
        + Metadata<Ty = ObjectMeta>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}
