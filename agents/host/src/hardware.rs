//! The named CPU models and machine types that this host can run. Unlike the host's own CPU and
//! the newest machine, they are the same on every host that has them.

use std::cmp::Reverse;

use quick_xml::events::Event;
use topcluster_model::{Hardware, HardwareOffer, Name};
use topcluster_protocol::host::Accelerator;
use virt::connect::Connect;
use virt::error::Error;
use virt::sys::VIR_CONNECT_BASELINE_CPU_EXPAND_FEATURES as EXPAND;

/// The one CPU of all emulated guests.
const EMULATED: &str = "tcg/any/x86-64-v2";

pub(crate) fn offer(libvirt: &Connect, accelerator: Accelerator) -> Result<HardwareOffer, Error> {
    let cpu = match accelerator {
        Accelerator::Tcg => vec![EMULATED.into()],
        Accelerator::Kvm => kvm_models(libvirt)?,
    };
    let capabilities = libvirt.get_capabilities()?;
    let [pc, q35] = ["pc-i440fx-", "pc-q35-"].map(|family| machines(&capabilities, family));
    Ok(Hardware { cpu, pc, q35 })
}

/// libvirt's name for the CPU.
pub(crate) fn model(hardware: &Hardware) -> &str {
    hardware.cpu.rsplit('/').next().unwrap_or_default()
}

/// Those with the most features come first.
fn kvm_models(libvirt: &Connect) -> Result<Vec<Name>, Error> {
    let capabilities =
        libvirt.get_domain_capabilities(None, Some("x86_64"), None, Some("kvm"), 0)?;
    let vendor = texts(&capabilities, "vendor", None).into_iter().next().unwrap_or_default();
    let mut models = texts(&capabilities, "model", Some(("usable", "yes")));
    models.sort_by_cached_key(|model| {
        let cpu = format!("<cpu><arch>x86_64</arch><model>{model}</model></cpu>");
        Reverse(
            libvirt.baseline_cpu(&[&cpu], EXPAND).unwrap_or_default().matches("'require'").count(),
        )
    });
    Ok(models.iter().map(|model| format!("kvm/{vendor}/{model}").into()).collect())
}

/// The newest comes first.
fn machines(capabilities: &str, family: &str) -> Vec<Name> {
    let mut names = texts(capabilities, "machine", None);
    names.retain(|name| name.starts_with(family));
    names.sort_by_cached_key(|name| {
        let numbers =
            name.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse::<u32>().ok());
        Reverse((Vec::from_iter(numbers), name.clone()))
    });
    names.dedup();
    names.into_iter().map(Into::into).collect()
}

/// The text of each element that has this name, and this attribute if one is given.
fn texts(xml: &str, element: &str, attribute: Option<(&str, &str)>) -> Vec<String> {
    let (mut reader, mut found) = (quick_xml::Reader::from_str(xml), Vec::new());
    while let Ok(event) = reader.read_event() {
        match event {
            Event::Start(start) if start.name().as_ref() == element.as_bytes() => {
                let has = |(name, value): (&str, &str)| {
                    start
                        .try_get_attribute(name)
                        .ok()
                        .flatten()
                        .is_some_and(|it| *it.value == *value.as_bytes())
                };
                let text = reader.read_text(start.name()).ok();
                found.extend(text.filter(|_| attribute.is_none_or(has)).map(Into::into));
            }
            Event::Eof => break,
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_are_ordered_by_version_and_only_usable_models_count() {
        let guest = "<guest><machine canonical='pc-i440fx-10.0'>pc</machine>\
            <machine>pc-i440fx-9.2</machine><machine>pc-q35-9.2</machine>\
            <machine maxCpus='255'>pc-i440fx-10.0</machine><machine>pc-i440fx-9.2</machine></guest>";
        assert_eq!(
            machines(guest, "pc-i440fx-"),
            ["pc-i440fx-10.0", "pc-i440fx-9.2"].map(Name::from)
        );
        let cpu = "<cpu><model fallback='forbid'>EPYC-Rome</model><model usable='yes'>EPYC</model>\
            <model usable='no'>Haswell</model></cpu>";
        assert_eq!(texts(cpu, "model", Some(("usable", "yes"))), ["EPYC"]);
    }
}
