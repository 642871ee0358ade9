//! The server by which a step's MPI processes find each other, in both versions that Slurm's `pmi2`
//! speaks.
//!
//! Version 1 has lines of `key=value` words. It is also how version 2 begins, whose messages then
//! have a length of six characters and `key=value;` pairs, in which `;;` stands for a semicolon.

use std::collections::HashMap;
use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Barrier, Notify, watch};

const MESSAGE_BYTES: u64 = 1 << 20;
const LENGTH_BYTES: usize = 6;

type Message = HashMap<String, String>;

pub(super) struct Pmi {
    layout: Vec<usize>,
    /// A key with a node belongs to that node's tasks alone.
    values: watch::Sender<HashMap<(Option<usize>, String), String>>,
    barrier: Barrier,
    pub(super) aborted: Notify,
}

impl Pmi {
    /// `layout` has each task's node, counted among the step's own.
    pub(super) fn new(layout: Vec<usize>) -> Self {
        let runs =
            layout.chunk_by(|a, b| a == b).map(|run| format!(",({},1,{})", run[0], run.len()));
        let mapping =
            Some(format!("(vector{})", String::from_iter(runs))).filter(|it| it.len() < 1024);
        let size = ("universeSize", layout.len().to_string());
        let known = mapping.map(|it| ("PMI_process_mapping", it)).into_iter().chain([size]);
        let values =
            watch::Sender::new(known.map(|(key, value)| ((None, key.into()), value)).collect());
        Self { barrier: Barrier::new(layout.len()), layout, values, aborted: Notify::new() }
    }

    pub(super) async fn serve(
        &self,
        rank: usize,
        task: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut task = BufReader::new(task);
        loop {
            let mut line = String::new();
            if (&mut task).take(MESSAGE_BYTES).read_line(&mut line).await? == 0 {
                return Ok(());
            }
            let request = pairs(line.split_whitespace());
            if request.get("pmi_version").is_some_and(|version| version == "2") {
                task.write_all(b"cmd=response_to_init pmi_version=2 pmi_subversion=0 rc=0\n")
                    .await?;
                break;
            }
            task.write_all(format!("cmd={}\n", self.first_version(&request).await).as_bytes())
                .await?;
        }
        loop {
            let mut length = [0; LENGTH_BYTES];
            task.read_exact(&mut length).await?;
            let mut text =
                vec![0; String::from_utf8_lossy(&length).trim().parse().map_err(io::Error::other)?];
            task.read_exact(&mut text).await?;
            let request = pairs(String::from_utf8_lossy(&text).replace(";;", "\0").split(';'));
            let thread = request.get("thrid").map(|id| format!("thrid={id};")).unwrap_or_default();
            let (command, rest) =
                (field(&request, "cmd"), self.second_version(rank, &request).await);
            let reply = format!("cmd={command}-response;{thread}{rest}").replace('\0', ";;");
            task.write_all(format!("{:<LENGTH_BYTES$}{reply}", reply.len()).as_bytes()).await?;
        }
    }

    async fn first_version(&self, request: &Message) -> String {
        match field(request, "cmd") {
            "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
            "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => "appnum appnum=0".into(),
            "get_universe_size" => format!("universe_size size={}", self.layout.len()),
            "get_my_kvsname" => "my_kvsname kvsname=step".into(),
            "put" => {
                self.put(None, request);
                "put_result rc=0 msg=success".into()
            }
            "get" => match self.get(None, request) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=not_found".into(),
            },
            "barrier_in" => {
                self.barrier.wait().await;
                "barrier_out".into()
            }
            "finalize" => "finalize_ack".into(),
            "abort" => self.abort().await,
            other => format!("{other}_result rc=-1 msg=unsupported"),
        }
    }

    async fn second_version(&self, rank: usize, request: &Message) -> String {
        let found = |node| match self.get(node, request) {
            Some(value) => format!("found=TRUE;value={value};"),
            None => "found=FALSE;".into(),
        };
        let (node, size, mut fields) = (Some(self.layout[rank]), self.layout.len(), String::new());
        match field(request, "cmd") {
            "fullinit" => {
                fields =
                    format!("pmi-version=2;pmi-subversion=0;rank={rank};size={size};appnum=0;");
                fields += "debugged=FALSE;pmiverbose=FALSE;";
            }
            "job-getid" => fields = "jobid=step;".into(),
            "kvs-put" => self.put(None, request),
            "info-putnodeattr" => self.put(node, request),
            "kvs-get" | "info-getjobattr" => fields = found(None),
            "info-getnodeattr" => {
                if field(request, "wait") == "TRUE" {
                    let key = (node, field(request, "key").into());
                    let _ = self.values.subscribe().wait_for(|all| all.contains_key(&key)).await;
                }
                fields = found(node);
            }
            "kvs-fence" => _ = self.barrier.wait().await,
            "finalize" => {}
            "abort" => return self.abort().await,
            _ => return "rc=-1;errmsg=unsupported;".into(),
        }
        fields + "rc=0;"
    }

    fn put(&self, node: Option<usize>, request: &Message) {
        let (key, value) = (field(request, "key").into(), field(request, "value").into());
        self.values.send_modify(|all| drop(all.insert((node, key), value)));
    }

    fn get(&self, node: Option<usize>, request: &Message) -> Option<String> {
        self.values.borrow().get(&(node, field(request, "key").into())).cloned()
    }

    /// The step is killed, so there is no reply.
    async fn abort(&self) -> String {
        self.aborted.notify_one();
        std::future::pending().await
    }
}

fn pairs<'a>(words: impl Iterator<Item = &'a str>) -> Message {
    words
        .filter_map(|word| word.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

fn field<'a>(message: &'a Message, key: &str) -> &'a str {
    message.get(key).map_or("", String::as_str)
}
