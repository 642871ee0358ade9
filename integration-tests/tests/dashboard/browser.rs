//! Headless Chromium on a sandbox's front node, through WebDriver.

use std::process::{Child, Stdio};

use serde_json::{Value, json};
use topcluster_integration_tests::{Sandbox, Shell, eventually, run, wait_until};

const DRIVER: &str = "http://127.0.0.1:9515";
/// A sandbox is entered as root, whom Chromium serves only without its own sandbox.
const FLAGS: &str = "--headless --no-sandbox --disable-gpu --disable-background-networking \
    --disable-component-update --no-proxy-server --hide-scrollbars --window-size=1280,1040";

pub(crate) struct Browser<'a> {
    shell: Shell<'a>,
    driver: Child,
    session: String,
}

impl<'a> Browser<'a> {
    pub(crate) fn start(site: &'a Sandbox) -> Self {
        let shell = site.root();
        // Chromium abandons a page when any address changes, and each new link, such as a VM's,
        // gets an IPv6 address a moment after it comes up. ChromeDriver listens on loopback's.
        shell.sh("cd /proc/sys/net/ipv6/conf || exit 0
            echo 1 >all/disable_ipv6; echo 0 >lo/disable_ipv6");
        let mut driver = shell.command(&[
            "env",
            "LC_ALL=C.UTF-8",
            "HOME=/dev/shm",
            "TMPDIR=/dev/shm",
            "chromedriver",
            "--port=9515",
        ]);
        let driver = driver.stdout(Stdio::null()).spawn().unwrap();
        wait_until("ChromeDriver", || {
            shell.run(&["curl", "--noproxy", "*", DRIVER]).code == Some(0)
        });
        let mut browser = Self { shell, driver, session: format!("{DRIVER}/session") };
        let options = json!({ "args": Vec::from_iter(FLAGS.split_whitespace()) });
        let wanted = json!({ "acceptInsecureCerts": true, "goog:chromeOptions": options });
        let session = browser.post("", &json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn post(&self, path: &str, body: &Value) -> Value {
        let url = format!("{}{path}", self.session);
        let mut curl = self.shell.command(&["curl", "-sS", "--noproxy", "*", "--json", "@-", &url]);
        run(&mut curl, body.to_string().as_bytes()).json()["value"].take()
    }

    #[track_caller]
    pub(crate) fn open(&self, url: &str) {
        assert_eq!(self.post("/url", &json!({ "url": url })), Value::Null);
        // ChromeDriver counts some of Chromium's own error pages as loaded.
        assert_eq!(
            self.on("body", "return location.protocol"),
            url[..=url.find(':').unwrap()],
            "{}",
            self.text("body")
        );
    }

    /// The others stay open.
    pub(crate) fn open_tab(&self, url: &str) {
        let tab = self.post("/window/new", &json!({ "type": "tab" }));
        self.post("/window", &json!({ "handle": tab["handle"] }));
        self.open(url);
    }

    pub(crate) fn reload(&self) {
        assert_eq!(self.post("/refresh", &json!({})), Value::Null);
    }

    /// `script` has the first element that `selector` finds as `it`.
    pub(crate) fn on(&self, selector: &str, script: &str) -> Value {
        let script = format!("const it = document.querySelector(arguments[0]); {script}");
        self.post("/execute/sync", &json!({ "script": script, "args": [selector] }))
    }

    pub(crate) fn text(&self, selector: &str) -> String {
        self.on(selector, "return it?.innerText").as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub(crate) fn await_text(&self, selector: &str, text: &str) {
        wait_until(&format!("`{text}` in {selector}"), || self.text(selector).contains(text));
    }

    #[track_caller]
    pub(crate) fn await_gone(&self, selector: &str) {
        wait_until(&format!("no {selector}"), || self.on(selector, "return !it") == true);
    }

    /// Returns when a live page has been renewed from start to end.
    pub(crate) fn await_refresh(&self) {
        self.on("body", "performance.clearResourceTimings()");
        let fetched = "return performance.getEntriesByName(location.href, 'resource').length >= 2";
        wait_until("a refresh", || self.on("body", fetched) == true);
    }

    /// WebDriver's reference to the element, once there is one.
    #[track_caller]
    fn element(&self, selector: &str) -> Value {
        let wanted = json!({ "using": "css selector", "value": selector });
        eventually(selector, || {
            Some(self.post("/element", &wanted)).filter(|it| it["error"].is_null())
        })
    }

    #[track_caller]
    fn tell(&self, selector: &str, verb: &str, body: &Value) {
        let element = self.element(selector);
        let id = element.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        assert_eq!(self.post(&format!("/element/{id}/{verb}"), body), Value::Null, "{selector}");
    }

    /// With the pointer, so the element must be in reach.
    #[track_caller]
    pub(crate) fn click(&self, selector: &str) {
        self.tell(selector, "click", &json!({}));
    }

    /// The second click lands on whatever is there by then, and counts as such however late it is.
    #[track_caller]
    pub(crate) fn double_click(&self, selector: &str) {
        self.element(selector);
        let middle =
            "it.scrollIntoView({ block: 'center' }); const box = it.getBoundingClientRect();
            return [box.x + box.width / 2, box.y + box.height / 2]";
        let at = self.on(selector, middle);
        for count in [1, 2] {
            for kind in ["mousePressed", "mouseReleased"] {
                let event = json!({ "type": kind, "x": at[0], "y": at[1], "button": "left", "clickCount": count });
                self.devtools("Input.dispatchMouseEvent", &event);
            }
        }
    }

    /// Presses a button, and agrees to its question.
    #[track_caller]
    pub(crate) fn confirm(&self, button: &str) {
        self.click(button);
        self.click("dialog[open] .primary");
    }

    /// For a field that picks files, `text` is a path.
    #[track_caller]
    pub(crate) fn type_into(&self, selector: &str, text: &str) {
        self.tell(selector, "value", &json!({ "text": text }));
    }

    pub(crate) fn back(&self) {
        assert_eq!(self.post("/back", &json!({})), Value::Null);
    }

    #[track_caller]
    fn devtools(&self, command: &str, parameters: &Value) -> Value {
        let answer =
            self.post("/goog/cdp/execute", &json!({ "cmd": command, "params": parameters }));
        assert!(answer["error"].is_null(), "{answer}");
        answer
    }

    /// A window cannot be made as narrow as a phone.
    pub(crate) fn set_width(&self, width: u32) {
        let screen =
            json!({ "width": width, "height": 1000, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", &screen);
    }

    pub(crate) fn save_downloads_in(&self, directory: &str) {
        let rule = json!({ "behavior": "allow", "downloadPath": directory });
        self.devtools("Browser.setDownloadBehavior", &rule);
    }

    pub(crate) fn cookies(&self) -> Value {
        self.devtools("Network.getCookies", &json!({}))["cookies"].take()
    }

    /// Fills in a field, and presses its form's button.
    #[track_caller]
    pub(crate) fn send(&self, field: &str, text: &str) {
        let script = format!("it.value = {}; it.form.querySelector('button').click()", json!(text));
        assert_eq!(self.on(field, &script), Value::Null);
    }

    /// Into cargo's `target/tmp`, for a person to look at.
    pub(crate) fn screenshot(&self, name: &str) {
        let (url, file) = (
            format!("{}/screenshot", self.session),
            format!("{}/dashboard-{name}.png", env!("CARGO_TARGET_TMPDIR")),
        );
        let picture = self.shell.run(&["curl", "-sS", "--noproxy", "*", &url]).json();
        let mut decode = std::process::Command::new("sh");
        run(
            decode.args(["-c", r#"base64 -d >"$0""#, &file]),
            picture["value"].as_str().unwrap().as_bytes(),
        )
        .assert_code(0);
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        self.shell.run(&["curl", "--noproxy", "*", &format!("{DRIVER}/shutdown")]);
        let _ = self.driver.wait();
    }
}
