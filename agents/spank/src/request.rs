//! What the options of one command, and the variables behind them, ask for.

use std::path::Path;

use topcluster_model::{
    BadImageSource, BadPort, ImageSource, NotResumable, Resumability, SavesNothing, Software,
    clock, published_ports,
};

use crate::settings::VARIABLES;

pub(crate) const OS: usize = 0;
pub(crate) const IMAGE: usize = 2;

/// The values of each option in their order, with the options in the order of `VARIABLES`.
pub(crate) type Given = [Vec<String>; VARIABLES.len()];

#[derive(Debug, thiserror::Error)]
pub(crate) enum Mistake {
    #[error(transparent)]
    Image(#[from] BadImageSource),
    #[error(transparent)]
    Port(#[from] BadPort),
    #[error(transparent)]
    Unsaved(#[from] SavesNothing),
    #[error(transparent)]
    NotResumable(#[from] NotResumable),
    #[error("--total-time: {0}")]
    Time(#[from] clock::BadTime),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    pub(crate) software: Software,
    pub(crate) resumable: Option<Resumability>,
    save_image: String,
    publish: Vec<u16>,
}

impl Request {
    /// Files are named from `directory`, since the job may start in another.
    pub(crate) fn read(
        given: &Given,
        variable: impl Fn(&str) -> Option<String>,
        directory: &Path,
    ) -> Result<Self, Mistake> {
        let names_system = !given[OS].is_empty() || !given[IMAGE].is_empty();
        let [os, lists, image, root, resumable, total_time, save_image, ports] =
            std::array::from_fn(|index| {
                let is_replaced =
                    !given[index].is_empty() || names_system && [OS, IMAGE].contains(&index);
                let values = if is_replaced {
                    given[index].clone()
                } else {
                    Vec::from_iter(variable(VARIABLES[index]))
                };
                // An empty value takes back the earlier ones.
                values.rsplit(|value| value.trim().is_empty()).next().unwrap_or_default().to_vec()
            });
        let image = image.last().map(|text| text.parse::<ImageSource>()).transpose()?;
        let software =
            Software::new(os.last().map(String::as_str), lists.iter().map(String::as_str));
        let root = root.last().is_some_and(|value| Software::means_yes(value));
        let software =
            Software { root, ..software.with_image(image.map(|it| it.within(directory))) };
        if !save_image.is_empty() && !root {
            return Err(SavesNothing.into());
        }
        let save_image =
            save_image.last().map(|file| directory.join(file).to_string_lossy().into());
        let is_resumable = resumable.last().is_some_and(|value| Software::means_yes(value));
        let total_time = total_time.last().map(|text| clock::total_time(text)).transpose()?;
        Ok(Self {
            software,
            resumable: Resumability::of(is_resumable, total_time)?,
            save_image: save_image.unwrap_or_default(),
            publish: published_ports(&ports.join(","))?,
        })
    }

    /// For each of `VARIABLES`. An empty one is not to be set.
    pub(crate) fn values(&self) -> impl Iterator<Item = String> {
        let ports = Vec::from_iter(self.publish.iter().map(u16::to_string)).join(",");
        let total_time =
            self.resumable.and_then(|it| it.total_time).map(|time| format!("0:{}", time.as_secs()));
        let resumable =
            [self.resumable.map(|_| "1".into()), total_time].map(Option::unwrap_or_default);
        self.software.values().into_iter().chain(resumable).chain([self.save_image.clone(), ports])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(given: &[(usize, &str)]) -> String {
        let mut all = Given::default();
        given.iter().for_each(|(index, value)| all[*index].push((*value).into()));
        let variable =
            |name: &str| (name == Software::IMAGE_VARIABLE).then(|| "/inherited.sif".into());
        match Request::read(&all, variable, Path::new("/here")) {
            Ok(request) => Vec::from_iter(request.values()).join("|"),
            Err(mistake) => mistake.to_string(),
        }
    }

    #[test]
    fn a_system_replaces_an_inherited_image_and_files_are_named_in_full() {
        assert_eq!(values(&[]), "||/inherited.sif|||||");
        assert_eq!(values(&[(OS, "Debian-13")]), "debian-13|||||||");
        let all = [(IMAGE, "a.sif"), (3, "1"), (6, "b.tar"), (7, "9000"), (7, "8888")];
        assert_eq!(values(&all), "||/here/a.sif|1|||/here/b.tar|8888,9000");
        assert!(values(&[(6, "b.tar")]).contains("needs --root"));
        assert_eq!(values(&[(4, "1"), (5, "1-0")]), "||/inherited.sif||1|0:86400||");
        assert!(values(&[(5, "10")]).contains("needs --resumable"));
    }
}
