//! The OpenAPI document: what the routes say of themselves, and what they all have in common.

use axum::http::Method;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, Ref, Required, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};

use topcluster_api::{ErrorBody, JobRef, Problem};

pub(super) fn complete(mut document: OpenApi) -> OpenApi {
    document.info = Info::new("TopCluster", "1");
    let components = document.components.get_or_insert_default();
    components.schemas.insert(ErrorBody::name().into(), ErrorBody::schema());
    components.schemas.insert(Problem::name().into(), Problem::schema());
    components
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    for (path, item) in &mut document.paths.paths {
        let operations = [
            ("get", &mut item.get),
            ("put", &mut item.put),
            ("post", &mut item.post),
            ("delete", &mut item.delete),
        ];
        for (method, operation) in operations {
            if let Some(operation) = operation {
                complete_operation(method, path, operation);
            }
        }
    }
    document
}

/// The first line of a route's description.
pub(super) fn summary(document: &OpenApi, method: &Method, route: &str) -> Option<String> {
    let item = document.paths.get_path_item(route)?;
    let operation = match *method {
        Method::PUT => &item.put,
        Method::POST => &item.post,
        Method::DELETE => &item.delete,
        _ => &item.get,
    };
    operation.as_ref()?.summary.clone()
}

fn complete_operation(method: &str, path: &str, operation: &mut Operation) {
    let segments = || path.split('/').skip(2);
    // Handlers' own names are not unique, and generated clients must survive their renaming.
    let words = segments().map(|segment| segment.trim_matches(['{', '}']).replace('.', "_"));
    operation.operation_id = Some(words.fold(method.into(), |id, word| format!("{id}_{word}")));
    operation.tags = segments().next().map(|resource| vec![resource.into()]);
    for name in segments().filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}')) {
        let schema = if name == "id" { JobRef::schema() } else { String::schema() };
        let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
        let parameter = parameter.required(Required::True).schema(Some(schema));
        operation.parameters.get_or_insert_default().push(parameter.build().into());
    }
    let body = Content::new(Some(Ref::from_schema_name(ErrorBody::name())));
    let failure = ResponseBuilder::new().description("A failure").content("application/json", body);
    operation.responses.responses.insert("default".into(), failure.build().into());
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_published_document_is_the_generated_one() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../schemas/openapi.json");
        let generated = crate::api::router::described_routes().1.to_pretty_json().unwrap() + "\n";
        if std::env::var_os("TOPCLUSTER_BLESS").is_some() {
            std::fs::write(path, &generated).unwrap();
        }
        let published = std::fs::read_to_string(path).unwrap();
        assert!(published == generated, "run this test with TOPCLUSTER_BLESS=1 to rewrite {path}");
    }
}
