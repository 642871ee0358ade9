//! `--image` and what goes with it, in each form of document.

use serde_json::json;

fn summary(request: &serde_json::Value) -> String {
    match topcluster_jsdl::read(request.to_string().as_bytes()) {
        Ok(document) => {
            let (resources, setup) = (&document.first().resources, &document.first().setup);
            let image = resources.image.as_ref().map(|it| it.value.to_string());
            let system = image.or(resources.os.as_ref().map(|it| it.value.clone()));
            let (root, saved) = (resources.root.is_some(), setup.save_image.as_deref());
            format!(
                "{} {root} {} {:?}",
                system.unwrap_or_default(),
                saved.unwrap_or("-"),
                setup.publish
            )
        }
        Err(error) => format!("{}: {error}", error.line),
    }
}

#[test]
fn a_script_a_document_and_keys_say_the_same_and_name_files_from_the_submitters_directory() {
    let script = "#!/bin/sh\r\n#SBATCH --os=debian-13 --image a.sif --root\r\n\
        #SBATCH --save-image=b.tar --publish 9000 --publish=8888\r\n";
    let jsdl = r#"<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl" xmlns:tc="urn:topcluster:jsdl:1">
        <JobDescription><Application/><tc:Image> a.sif </tc:Image><tc:Root>true</tc:Root>
        <tc:SaveImage>b.tar</tc:SaveImage><tc:Publish>8888, 9000</tc:Publish></JobDescription></JobDefinition>"#;
    let keys =
        json!({"image": "a.sif", "root": true, "save_image": "b.tar", "publish": [9000, 8888]});
    for mut request in [json!({"document": script}), json!({"document": jsdl}), keys] {
        request["submitter"] = json!({"directory": "/here"});
        assert_eq!(summary(&request), "/here/a.sif true /here/b.tar [8888, 9000]", "{request}");
    }
}

#[test]
fn a_line_outranks_an_inherited_image_and_a_fixed_tag_counts_only_for_its_own_name() {
    let fixed = format!("docker://docker.io/library/a:latest@sha256:{}", "1".repeat(64));
    let environment = json!({"TOPCLUSTER_IMAGE": "docker://a", "TOPCLUSTER_ROOT": "1"});
    let with = |line: &str| {
        let submitter = json!({"environment": environment, "fixed_image": fixed});
        summary(&json!({"script": format!("#!/bin/sh\n#SBATCH {line}\n"), "submitter": submitter}))
    };
    assert_eq!(with("-n1"), format!("{fixed} true - []"));
    assert_eq!(with("--os debian-13"), "debian-13 true - []");
    assert_eq!(with("--image docker://b"), "docker://docker.io/library/b:latest true - []");
    assert!(with("--image ubuntu").starts_with("2: ") && with("--publish 22").starts_with("2: "));
}
