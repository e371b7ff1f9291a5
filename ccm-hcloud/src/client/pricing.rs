//! What the project pays for a load balancer.

use ccm_core::service::Price;
use serde::Deserialize;

use super::{Client, Error, LoadBalancer};

#[derive(Debug, Deserialize)]
pub(crate) struct Pricing {
    currency: String,
    load_balancer_types: Vec<TypePrices>,
}

#[derive(Debug, Deserialize)]
struct TypePrices {
    id: u64,
    prices: Vec<LocalPrice>,
}

#[derive(Debug, Deserialize)]
struct LocalPrice {
    location: String,
    price_monthly: Amount,
}

#[derive(Debug, Deserialize)]
struct Amount {
    /// A decimal number.
    net: String,
}

impl Pricing {
    /// `None` for a type that is no longer sold there.
    pub(crate) fn monthly(&self, load_balancer: &LoadBalancer) -> Option<Price> {
        let type_ =
            self.load_balancer_types.iter().find(|it| it.id == load_balancer.load_balancer_type.id)?;
        let local = type_.prices.iter().find(|it| it.location == load_balancer.location.name)?;
        Some(Price { net: local.price_monthly.net.parse().ok()?, currency: self.currency.clone() })
    }
}

impl Client {
    pub(crate) async fn pricing(&self) -> Result<Pricing, Error> {
        #[derive(Deserialize)]
        struct Reply {
            pricing: Pricing,
        }
        Ok(self.transport.read::<Reply>("/pricing", &[]).await?.pricing)
    }
}
