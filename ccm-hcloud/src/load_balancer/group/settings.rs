//! The settings of a group's whole load balancer. Unset agrees with anything, and in a conflict the value in force stays.

use ccm_core::{Notice, service::Selection};

use super::{Candidate, GroupKey};
use crate::{
    client::{LoadBalancer, PublicAddress},
    load_balancer::{
        Wanted,
        annotations::PREFIX,
        interface::{DISABLE_PUBLIC, PublicSetting},
        parse::TypeRule,
    },
    reason,
};

/// One annotation, and the part of [`Wanted`] that it sets.
pub(crate) struct Setting {
    pub(crate) name: &'static str,
    agrees: fn(&Wanted, &Wanted) -> bool,
    copy: fn(&Wanted, &mut Wanted),
    is_in_force: fn(&Wanted, &LoadBalancer) -> bool,
    /// Leaves it as it is found.
    hold: fn(&mut Wanted),
}

/// A setting that lies in these fields, of which `None` in the first leaves it as it is found.
macro_rules! setting {
    ($name:literal, $field:ident $([$index:literal])? $(, $more:ident)*; $is_in_force:expr) => {
        Setting {
            name: $name,
            agrees: |one, other| one.$field$([$index])? == other.$field$([$index])?,
            copy: |from, onto| {
                onto.$field$([$index])?.clone_from(&from.$field$([$index])?);
                $(onto.$more = from.$more;)*
            },
            is_in_force: $is_in_force,
            hold: |want| want.$field$([$index])? = None,
        }
    };
}

pub(crate) const SHARED_SETTINGS: &[Setting] = &[
    setting!("name", name; |want, found| want.name.as_ref() == Some(&found.name)),
    setting!("type", type_, type_rule; |want, found| want.type_.as_ref() == Some(&found.load_balancer_type.name)),
    setting!("max-type", max_type; |_, _| true),
    setting!("private-subnet-ip-range", subnet; |_, _| true),
    setting!("algorithm-type", algorithm; |want, found| want.algorithm == Some(found.algorithm.type_)),
    setting!("delete-protection", protected; |want, found| want.protected == Some(found.protection.delete)),
    setting!("labels", labels; |want, found| want.labels.iter().flatten().all(|(key, value)| found.labels.get(key) == Some(value))),
    setting!("ipv4-rdns", rdns[0]; |want, found| has_name(&found.public_net.ipv4, &want.rdns[0])),
    setting!("ipv6-rdns", rdns[1]; |want, found| has_name(&found.public_net.ipv6, &want.rdns[1])),
    setting!("private-ipv4", private_ipv4; |want, found| found.private_net.iter().any(|it| it.ip == want.private_ipv4)),
    setting!("use-private-ip", private_targets; |want, found| want.private_targets == Some(found.has_private_targets())),
];

/// The cloud shows nothing of these settings, so the oldest member's value counts, in every member's pass.
const UNSEEN: [&str; 2] = ["max-type", "private-subnet-ip-range"];

fn has_name(address: &PublicAddress, wanted: &Option<Option<String>>) -> bool {
    Some(address.reverse_dns()) == *wanted
}

/// What `own` wants as a member. `voters` include it, and are sorted by age.
pub(super) fn agree(
    key: &GroupKey,
    own: &Candidate,
    voters: &[&Candidate],
    found: Option<&LoadBalancer>,
    has_gone_members: bool,
) -> Wanted {
    let mut want = own.want.clone();
    for setting in SHARED_SETTINGS {
        let stated: Vec<_> = voters.iter().filter(|it| it.want.stated.contains(setting.name)).collect();
        let Some(oldest) = stated.first() else { continue };
        // The cloud may refuse a value, and that must stop only the member that gives it.
        match (setting.name, found) {
            ("type", None) => continue,
            (name, Some(_)) if !own.want.stated.contains(name) && !UNSEEN.contains(&name) => {
                (setting.hold)(&mut want);
                want.may_attach &= name != "private-ipv4";
                continue;
            }
            _ => {}
        }
        let is_unanimous = stated.iter().all(|it| (setting.agrees)(&it.want, &oldest.want));
        let decider = match found.filter(|_| !is_unanimous) {
            None => Some(oldest),
            Some(found) => stated.iter().find(|it| (setting.is_in_force)(&it.want, found)),
        };
        match decider {
            Some(decider) => (setting.copy)(&decider.want, &mut want),
            None => (setting.hold)(&mut want),
        }
        let differs = |it: &&&Candidate| !(setting.agrees)(&it.want, &own.want);
        if own.want.stated.contains(setting.name)
            && let Some(other) =
                decider.map_or_else(|| stated.iter().copied().find(differs), |it| Some(*it).filter(differs))
        {
            want.stated.remove(setting.name);
            want.notices.push(dissent(key, setting.name, other));
        }
    }
    if want.max_type.is_some() && want.type_rule == TypeRule::Exactly {
        want.type_rule = TypeRule::AtLeast;
    }
    let is_stated = |name| voters.iter().any(|it| it.want.stated.contains(name));
    // The member that asked for private targets may have left, and a firewall may still admit no others.
    if !is_stated("use-private-ip") && found.is_some_and(|found| found.machines().next().is_some()) {
        want.private_targets = None;
    }
    if found.is_none() {
        let placed = voters
            .iter()
            .find(|it| it.want.stated.contains("location"))
            .or_else(|| voters.iter().find(|it| it.want.placement.is_some()));
        want.placement = placed.and_then(|it| it.want.placement.clone());
        for (family, asked) in want.primary_ips.iter_mut().enumerate().filter(|(_, asked)| asked.is_none()) {
            *asked = voters.iter().find_map(|it| it.want.primary_ips[family].clone());
        }
    }
    if voters.len() > 1 || has_gone_members {
        agree_on_interface(key, own, voters, found, has_gone_members, &mut want);
    }
    // Only the voters' Nodes count, but the Service's own setting goes on its record.
    want.backends.retain(|_| false);
    want.backends = voters.iter().map(|it| it.want.backends.clone()).fold(want.backends, Selection::merge);
    want
}

/// Only all members together change whether it is public. A new one is private if anybody asks for that.
fn agree_on_interface(
    key: &GroupKey,
    own: &Candidate,
    voters: &[&Candidate],
    found: Option<&LoadBalancer>,
    has_gone_members: bool,
    want: &mut Wanted,
) {
    let asks = |setting: PublicSetting| voters.iter().filter(|it| it.want.public == setting).count();
    let is_unanimous = |setting| asks(setting) == voters.len() && !has_gone_members;
    want.public = match found.map(|found| found.public_net.enabled) {
        Some(true) if is_unanimous(PublicSetting::Off) || voters.iter().any(|it| it.has_privacy()) => {
            PublicSetting::Off
        }
        Some(false) if is_unanimous(PublicSetting::OnByAnnotation) => PublicSetting::OnByAnnotation,
        Some(false) | None if asks(PublicSetting::Off) > 0 => PublicSetting::Off,
        None if voters
            .iter()
            .any(|it| it.id.was_private && it.want.public != PublicSetting::OnByAnnotation) =>
        {
            PublicSetting::Off
        }
        None => return,
        Some(_) => PublicSetting::Held,
    };
    if want.public == PublicSetting::Off {
        want.private_targets = Some(true);
    }
    let stays_private = want.public == PublicSetting::Off
        || (want.public == PublicSetting::Held && found.is_some_and(|it| !it.public_net.enabled));
    let other = voters.iter().find(|it| it.want.public != PublicSetting::OnByAnnotation);
    if let Some(other) = other.filter(|_| own.want.public == PublicSetting::OnByAnnotation && stays_private) {
        want.notices.push(dissent(key, DISABLE_PUBLIC, other));
    }
}

fn dissent(key: &GroupKey, name: &str, other: &Candidate) -> Notice {
    let message = format!(
        "{PREFIX}{name} is not applied, since it is for the whole load balancer of {key}, and Service {} does not \
         agree. Give both the same value, or remove one",
        other.id.name_of_service()
    );
    Notice::new(reason::GROUP_DISAGREES, message)
}
