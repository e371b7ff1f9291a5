//! What the project pays for a load balancer or a Floating IP.

use ccm_core::service::Price;
use serde::Deserialize;

use super::{Client, Error, FloatingIp, LoadBalancer, LoadBalancerType, Location};

#[derive(Debug, Deserialize)]
pub(crate) struct Pricing {
    currency: String,
    load_balancer_types: Vec<TypePrices>,
    #[serde(default)]
    floating_ips: Vec<FamilyPrices>,
}

#[derive(Debug, Deserialize)]
struct FamilyPrices {
    #[serde(rename = "type")]
    type_: String,
    prices: Vec<LocalPrice>,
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
    pub(crate) fn monthly(&self, load_balancer: &LoadBalancer) -> Option<Price> {
        self.monthly_as(&load_balancer.load_balancer_type, load_balancer)
    }

    /// What the load balancer would cost with this type. `None` for one that is no longer sold there.
    pub(crate) fn monthly_as(&self, type_: &LoadBalancerType, load_balancer: &LoadBalancer) -> Option<Price> {
        let prices = self.load_balancer_types.iter().find(|it| it.id == type_.id)?;
        self.local(&prices.prices, &load_balancer.location)
    }

    pub(crate) fn monthly_for_address(&self, floating_ip: &FloatingIp) -> Option<Price> {
        let prices =
            self.floating_ips.iter().find(|it| it.type_ == FloatingIp::type_of(floating_ip.family()))?;
        self.local(&prices.prices, &floating_ip.home_location)
    }

    fn local(&self, prices: &[LocalPrice], location: &Location) -> Option<Price> {
        let local = prices.iter().find(|it| it.location == location.name)?;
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
