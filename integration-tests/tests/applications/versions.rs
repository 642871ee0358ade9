//! Default and deprecated versions, from the admin's commands to what a job's owner sees.

use serde_json::Value;
use topcluster_integration_tests::{Jsdl, Sandbox};

use super::deploy;

#[test]
#[ignore = "long"]
fn an_admin_moves_users_from_one_version_to_another() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (root, alice) = (site.root(), site.alice());
    for version in [1, 2] {
        let action = format!("<action name='deploy'><env name='V' value='{version}'/></action>");
        root.write("/tmp/lib.addl", format!("<top name='lib' version='{version}'>{action}</top>"));
        root.json(&["apps", "add", "/tmp/lib.addl"]);
    }
    let template = format!("<top name='tool' version='1' require='lib'>{}</top>", deploy("true"));
    root.write("/tmp/tool.addl", &template);
    root.sh("topcluster apps add /tmp/tool.addl && topcluster apps default lib/1");
    root.json(&["apps", "deprecate", "lib/2", "--message", "It gives wrong sums."]);
    alice.topcluster(&["apps", "undeprecate", "lib/2"]).assert_code(1);
    site.restart_master();

    let shown = root.topcluster(&["apps", "show", "tool"]).text();
    assert!(shown.contains("Gets             lib/1\n") && shown.contains(&template), "{shown}");
    let by_default = alice.submit(&Jsdl::sh("echo $V").app("tool"));
    assert_eq!(by_default.result(), "1\n");
    assert_eq!(alice.sh("srun --app=lib sh -c 'echo $V' 2>&1"), "1\n");

    let told = "lib/2 is deprecated: It gives wrong sums.";
    let submitted = alice.try_submit_with(&Jsdl::sh("echo $V").app("lib/2"), &["--wait"]);
    assert!(submitted.code == Some(0) && submitted.stderr.contains(told), "{submitted:?}");
    let sbatch = "sbatch --wait --output=out --app=lib/2 --wrap='echo $V'";
    assert!(!alice.sh(&format!("{sbatch} 2>&1")).contains(told));
    assert_eq!(alice.sh("cat out"), format!("topcluster: warning: {told}\n2\n"));
    // A host asks through its agent, and a login node through the API.
    for (shell, socket) in [(&alice.on("host1"), ""), (&alice, "TOPCLUSTER_HOST_SOCKET=/absent")] {
        let check =
            format!("{socket} script -qec 'sbatch --hold --app=lib/2 --wrap=true' /dev/null");
        assert!(shell.sh(&check).contains(told), "{socket}");
    }

    let count = |wanted| root.json(&["apps", "jobs", wanted]).as_array().map(Vec::len).unwrap();
    site.restart_master();
    assert_eq!(["lib", "lib/1", "lib/2", "tool"].map(count), [4, 2, 2, 1]);
    assert!(root.topcluster(&["apps", "jobs", "lib/1"]).text().contains("lib/1 (with tool/1)"));
    assert_eq!(site.user("bob").json(&["apps", "jobs", "lib"]), Value::Array(Vec::new()));
    assert!(root.topcluster(&["apps", "jobs", "lbi"]).refusal().contains("offers lib, tool"));
}
