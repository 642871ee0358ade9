//! The built-in libraries and `https`, against the real tools, through `addl apply`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use topcluster_integration_tests::{Output, run, topcluster};

/// A template author's directory. `DIR` stands for it in the files written there.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace("DIR", self.0.path().to_str().unwrap())).unwrap();
    }

    fn template(&self, library: &str, properties: &[(&str, &str)]) {
        let property =
            |(name, value): &(_, _)| format!("<property name='{name}' value='{value}'/>");
        let properties: String = properties.iter().map(property).collect();
        let body = format!("<import>{library}</import><properties>{properties}</properties>");
        self.write("app.addl", &format!("<top name='app' version='1'>{body}</top>"));
    }

    fn run(&self, command: &mut Command) -> Output {
        run(command.current_dir(&self.0).env("HOME", self.0.path()), b"")
    }

    fn sh(&self, script: &str) -> Output {
        self.run(Command::new("sh").args(["-ec", script]))
    }

    /// Serves the directory `mirror` for as long as the tests run, and gives its URL.
    fn serve(&self) -> String {
        let (listener, root) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), self.0.path().to_owned());
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let file =
                    fs::read(root.join(format!("mirror{}", head[0].split(' ').nth(1).unwrap())));
                let status = if file.is_ok() { "200 OK" } else { "404 Not Found" };
                write!(client, "HTTP/1.0 {status}\r\n\r\n").unwrap();
                client.write_all(&file.unwrap_or_default()).ok();
            }
        });
        url
    }

    fn command(action: &str) -> Command {
        let mut command = topcluster();
        command.args(["addl", "apply", "app.addl", "--prefix", "prefix", "--action", action]);
        command
    }

    fn apply(&self, action: &str) -> Output {
        self.run(&mut Self::command(action))
    }
}

#[test]
fn cmake_builds_a_tarball_with_its_flags() {
    let desk = Desk::new();
    let project = "cmake_minimum_required(VERSION 3.15)\nproject(app C)\nadd_executable(app app.c)
        add_compile_definitions(STATUS=${STATUS})\ninstall(TARGETS app)";
    desk.write("app-1/CMakeLists.txt", project);
    desk.write("app-1/app.c", "int main(void) { return STATUS; }");
    desk.sh("tar czf app-1.tar.gz app-1").assert_code(0);
    desk.template("cmake", &[("source.url", "app-1.tar.gz"), ("cmake.flags", "-DSTATUS=42")]);
    desk.apply("deploy").assert_code(0);
    desk.sh("prefix/bin/app").assert_code(42);
}

#[test]
fn a_trial_gets_what_a_required_library_exports() {
    let desk = Desk::new();
    desk.write("lib/configure", "#!/bin/sh\necho \"prefix=${1#*=}\" | cat - rules >Makefile");
    let rules = "all:\ninstall:\n\tmkdir -p $(prefix)/share; cp -r include $(prefix)\n\
        \tcp -r pkgconfig $(prefix)/share\n";
    desk.write("lib/rules", rules);
    desk.write("lib/include/hdr.h", "#define ANSWER 42");
    desk.write("lib/pkgconfig/hdr.pc", "Name: hdr\nDescription: x\nVersion: 7");
    let library = "<import>autotools</import>
        <properties><property name='source.url' value='lib'/></properties>
        <action name='deploy'><actionref>autotools</actionref><env name='HDR' value='own'/></action>";
    desk.write("hdr.addl", &format!("<top name='hdr' version='7'>{library}</top>"));
    desk.run(topcluster().args(["addl", "apply", "hdr.addl", "--prefix", "hdr"])).assert_code(0);

    let look = "echo $(echo ANSWER | cpp -P -include hdr.h) $(pkg-config --modversion hdr) $HDR";
    let deploy = format!("<action name='deploy'><run>{look} > DIR/seen</run></action>");
    desk.write("app.addl", &format!("<top name='app' version='1' require='hdr'>{deploy}</top>"));
    let seen = || {
        desk.run(Desk::command("deploy").args(["--set", "prefix.hdr=hdr"])).assert_code(0);
        desk.sh("cat seen").text()
    };
    assert_eq!(seen(), "42 7 own\n");
    // As if something else had installed it.
    desk.sh("rm hdr/.addl-exports").assert_code(0);
    assert_eq!(seen(), "42 7\n");
}

#[test]
fn rpm_erases_only_a_package_that_it_installed() {
    let desk = Desk::new();
    desk.write(".rpmmacros", "%_dbpath DIR/database\n%_topdir DIR/build\n");
    let spec = "Name: app\nVersion: 1\nRelease: 1\nSummary: x\nLicense: none\nBuildArch: noarch
%description\n%install\nmkdir -p %{buildroot}DIR && echo here > %{buildroot}DIR/installed
%files\nDIR/installed\n";
    desk.write("app.spec", spec);
    desk.sh("rpmbuild -bb app.spec && mv build/RPMS/noarch/*.rpm app.rpm").assert_code(0);
    desk.template("rpm", &[("rpm.url", "app.rpm"), ("rpm.os", "debian")]);
    desk.apply("deploy").assert_code(0);
    assert_eq!(desk.sh("cat installed").text(), "here\n");
    desk.apply("undeploy").assert_code(0);
    desk.sh("test ! -e installed && rpm --install app.rpm").assert_code(0);

    desk.apply("deploy").assert_code(0);
    desk.apply("undeploy").assert_code(0);
    assert_eq!(desk.sh("cat installed").text(), "here\n");
}

#[test]
fn a_sites_module_is_recorded_and_a_missing_one_is_named() {
    let desk = Desk::new();
    desk.write("modules/app/1", "#%Module\nprepend-path PATH /site/bin\nsetenv APP_HOME {/a b}\n");
    // It fails as Lmod does while its cache lacks the module.
    let stale = r#"eval "real_$(declare -f module)"
        module() { [ "$LMOD_IGNORE_CACHE" ] && real_module "$@"; }"#;
    desk.write("init", &format!(". /usr/share/modules/init/bash; module use DIR/modules; {stale}"));
    desk.template("module", &[("module.init", "DIR/init")]);
    desk.apply("deploy").assert_code(0);
    assert_eq!(desk.sh("sort prefix/environment").text(), "APP_HOME=/a b\nPATH+=/site/bin\n");

    desk.template("module", &[("module.init", "DIR/init"), ("module.name", "absent/2")]);
    let failure = desk.apply("deploy");
    assert!(failure.code != Some(0) && failure.stderr.contains("absent/2"), "{failure:?}");
}

#[test]
fn https_trusts_the_machines_authorities_and_no_others() {
    let desk = Desk::new();
    desk.write("package", "contents");
    desk.sh("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        $new -subj /CN=site -keyout site.key -out site.pem
        $new -subj /CN=mirror -keyout mirror.key -out mirror.pem -CA site.pem -CAkey site.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE")
        .assert_code(0);
    let serve = "60 openssl s_server -WWW -accept 127.0.0.1:0 -cert mirror.pem -key mirror.key";
    let mut server = Command::new("timeout");
    server.args(serve.split(' ')).current_dir(&desk.0).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = server.spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let address = lines.find_map(|line| Some(line.strip_prefix("ACCEPT ")?.to_owned())).unwrap();
    let step = format!("<fetch url='https://{address}/package' to='${{prefix}}/got'/>");
    desk.write("app.addl", &format!("<top><action name='deploy'>{step}</action></top>"));

    let stranger = desk.apply("deploy");
    let trusted = desk.run(Desk::command("deploy").env("SSL_CERT_FILE", "site.pem"));
    desk.sh(&format!("kill {}", server.id())).assert_code(0);
    server.wait().unwrap();
    assert!(stranger.stderr.contains("UnknownIssuer"), "{stranger:?}");
    trusted.assert_code(0);
    assert_eq!(desk.sh("cat prefix/got").text(), "contents");
}

#[test]
fn apt_fetches_a_fresh_index_when_its_own_lacks_a_package() {
    let desk = Desk::new();
    for (name, depends) in [("app", "app-data, app-extra"), ("app-data", ""), ("app-extra", "")] {
        let fields = "Version: 1\nArchitecture: all\nMaintainer: none\nDescription: x";
        let control = format!("Package: {name}\nDepends: {depends}\n{fields}\n");
        desk.write(&format!("{name}/DEBIAN/control"), &control);
        desk.write(&format!("{name}/usr/share/{name}"), name);
    }
    let publish = "mkdir mirror lists; ln -s /usr/share/app-data app/usr/share/link
        for name in app app-data app-extra; do dpkg-deb --build $name mirror; done
        cd mirror; dpkg-scanpackages . | xz > Packages.xz";
    desk.sh(publish).assert_code(0);
    desk.write("sources.list", &format!("deb [trusted=yes] {} ./", desk.serve()));
    let settings = r#"Dir::Etc::SourceList "DIR/sources.list"; Dir::State::Lists "DIR/lists";
        Dir::Etc::SourceParts "DIR/lists"; Dir::Cache "DIR";"#;
    desk.write("apt.conf", settings);
    desk.template("apt-prefix", &[("apt.packages", "app"), ("apt.omit", "*-extra")]);
    let config = desk.0.path().join("apt.conf");
    desk.run(Desk::command("deploy").env("APT_CONFIG", config)).assert_code(0);
    let found = desk.sh("cd prefix/usr/share; ls; cat link").text();
    assert_eq!(found, "app\napp-data\nlink\napp-data");
}
