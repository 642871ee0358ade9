//! Requests to one repository: choosing the scheme, logging in and following redirects.

use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION, RANGE};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use topcluster_fetch::{HttpError, root_cause};
use topcluster_model::Reference;

use super::challenge::Challenge;
use super::login::{self, Login, Secret};
use super::network;
use crate::access::Access;
use crate::error::Cause;
use crate::manifest::check_length;

const MOST_REDIRECTS: usize = 10;
const ACCEPTED: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";

enum Authorization {
    None,
    Basic { user: String, password: String },
    Bearer(String),
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

pub(super) struct Session {
    client: Client,
    pub(super) image: Reference,
    access: Access,
    base: Url,
    allows_plain: bool,
    has_answered: bool,
    /// It is looked for only once the registry asks.
    login: Option<Login>,
    authorization: Authorization,
}

impl Session {
    pub(super) fn new(image: &Reference, access: &Access) -> Result<Self, Cause> {
        let host =
            if image.registry == "docker.io" { "registry-1.docker.io" } else { &image.registry };
        let base =
            topcluster_fetch::parse_url(&format!("https://{host}/v2/{}/", image.repository))?;
        Ok(Self {
            client: network::client(&image.registry, access)?,
            allows_plain: network::allows_plain(&base, image, access)?,
            image: image.clone(),
            access: access.clone(),
            base,
            has_answered: false,
            login: None,
            authorization: Authorization::None,
        })
    }

    /// Asks for `path` in the repository from `offset` on, and returns only a success.
    pub(super) async fn get(
        &mut self,
        method: Method,
        path: &str,
        offset: u64,
    ) -> Result<Response, Cause> {
        let mut response = self.send_by_either_scheme(&method, path, offset).await?;
        // Tokens expire, so any request may be challenged. Only the registry itself may do so.
        if response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == self.base.origin()
            && let Some(challenge) = Challenge::of(response.headers())
        {
            self.authorization = self.answer(challenge).await?;
            response = self.send(&self.base, &method, path, offset).await?;
        }
        self.check(response)
    }

    pub(super) async fn body(&self, mut response: Response) -> Result<Vec<u8>, Cause> {
        let (mut body, url) = (Vec::new(), response.url().clone());
        while let Some(chunk) = response.chunk().await.map_err(|error| failure(&url, error))? {
            body.extend_from_slice(&chunk);
            check_length(&body)?;
        }
        Ok(body)
    }

    async fn send_by_either_scheme(
        &mut self,
        method: &Method,
        path: &str,
        offset: u64,
    ) -> Result<Response, Cause> {
        let mut outcome = self.send(&self.base, method, path, offset).await;
        if self.allows_plain
            && !self.has_answered
            && let Err(first @ (Cause::PlainHttp(_) | Cause::Network { .. })) = &outcome
        {
            let Reference { registry, repository, .. } = &self.image;
            let plain =
                topcluster_fetch::parse_url(&format!("http://{registry}/v2/{repository}/"))?;
            match self.send(&plain, method, path, offset).await {
                // This is how a server that does speak TLS answers plain HTTP.
                Ok(response)
                    if response.status() == StatusCode::BAD_REQUEST && first.may_pass() => {}
                Ok(response) => (self.base, outcome) = (plain, Ok(response)),
                Err(second) => outcome = Err(second),
            }
        }
        self.has_answered |= outcome.is_ok();
        outcome
    }

    async fn send(
        &self,
        base: &Url,
        method: &Method,
        path: &str,
        offset: u64,
    ) -> Result<Response, Cause> {
        let url = base.join(path).map_err(|_| HttpError::BadUrl)?;
        self.follow(url, &self.authorization, |url| {
            let request = self.client.request(method.clone(), url).header(ACCEPT, ACCEPTED);
            if offset > 0 { request.header(RANGE, format!("bytes={offset}-")) } else { request }
        })
        .await
    }

    /// Gives `authorization` only to the scheme, host and port of the first URL.
    async fn follow(
        &self,
        mut url: Url,
        authorization: &Authorization,
        request: impl Fn(Url) -> RequestBuilder,
    ) -> Result<Response, Cause> {
        let origin = url.origin();
        for _ in 0..=MOST_REDIRECTS {
            self.check_scheme(&url)?;
            let request = match (authorization, request(url.clone())) {
                (_, request) if url.origin() != origin => request,
                (Authorization::None, request) => request,
                (Authorization::Basic { user, password }, it) => {
                    it.basic_auth(user, Some(password))
                }
                (Authorization::Bearer(token), request) => request.bearer_auth(token),
            };
            let response = request.send().await.map_err(|error| failure(&url, error))?;
            let location = response.headers().get(LOCATION).and_then(|it| it.to_str().ok());
            match location.filter(|_| response.status().is_redirection()).map(|it| url.join(it)) {
                Some(next) => url = next.map_err(|_| Cause::Protocol("redirects to a bad URL"))?,
                None => return Ok(response),
            }
        }
        Err(Cause::Protocol("redirects too many times"))
    }

    fn check_scheme(&self, url: &Url) -> Result<(), Cause> {
        match url.scheme() {
            "https" => Ok(()),
            "http" if self.allows_plain => Ok(()),
            "http" => Err(Cause::PlainHttp(host_of(url))),
            _ => Err(Cause::Protocol("names a URL that is not HTTP")),
        }
    }

    async fn answer(&mut self, challenge: Challenge) -> Result<Authorization, Cause> {
        if self.login.is_none() {
            self.login = Some(login::find(&self.image, &self.access).await?);
        }
        let secret = self.login.as_ref().and_then(|login| login.secret.clone());
        let basic = match secret.clone() {
            Some(Secret::Password { user, password }) => Authorization::Basic { user, password },
            _ => Authorization::None,
        };
        let Challenge::Bearer { realm, service } = challenge else { return Ok(basic) };
        let mut url = realm.clone();
        url.query_pairs_mut()
            .extend_pairs(service.map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.image.repository));
        let response = match secret {
            Some(Secret::IdentityToken(token)) => self.redeem(realm, url, &token).await?,
            _ => self.follow(url, &basic, |url| self.client.get(url)).await?,
        };
        let grant = serde_json::from_slice::<Grant>(&self.body(self.check(response)?).await?).ok();
        let mut tokens = grant.into_iter().flat_map(|it| [it.token, it.access_token]).flatten();
        let token = tokens.find(|it| !it.is_empty() && !it.contains(char::is_control));
        token.map(Authorization::Bearer).ok_or(Cause::Protocol("gave no token"))
    }

    /// Posts the query of `form`. No redirect is followed, since the secret is in the body.
    async fn redeem(&self, realm: Url, mut form: Url, token: &str) -> Result<Response, Cause> {
        self.check_scheme(&realm)?;
        let fields = [
            ("grant_type", "refresh_token"),
            ("refresh_token", token),
            ("client_id", "topcluster"),
        ];
        form.query_pairs_mut().extend_pairs(fields);
        let request =
            self.client.post(realm.clone()).body(form.query().unwrap_or_default().to_owned());
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        request.send().await.map_err(|error| failure(&realm, error))
    }

    fn check(&self, response: Response) -> Result<Response, Cause> {
        let status = response.status();
        match status.as_u16() {
            200..300 => Ok(response),
            401 | 403 => Err(Cause::Denied {
                status,
                login: self.login.as_ref().map_or("at once".into(), |it| it.origin.clone()),
                places: login::places(&self.access),
            }),
            404 => Err(Cause::NotFound),
            429 => Err(Cause::RateLimit),
            _ => Err(Cause::Status(status)),
        }
    }
}

pub(super) fn failure(url: &Url, error: reqwest::Error) -> Cause {
    let host = host_of(url);
    match root_cause(&error).downcast_ref() {
        Some(rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType)) => {
            Cause::PlainHttp(host)
        }
        Some(rustls::Error::InvalidCertificate(_)) => {
            Cause::Certificate { host, cause: error.into() }
        }
        _ if error.is_timeout() => Cause::Network { host, cause: HttpError::TimedOut },
        _ => Cause::Network { host, cause: error.into() },
    }
}

fn host_of(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}{port}", url.host_str().unwrap_or_default())
}
