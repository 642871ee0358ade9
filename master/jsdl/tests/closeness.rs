#![cfg(test)]

use topcluster_jsdl::{ReadError, read};

fn closeness(resources: &str) -> Result<(bool, Option<f64>), ReadError> {
    let text = format!(
        "<JobDefinition xmlns='http://schemas.ggf.org/jsdl/2005/11/jsdl'
           xmlns:t='urn:topcluster:jsdl:1'><JobDescription>
         <Application><ApplicationName>x</ApplicationName></Application>
         <Resources>{resources}</Resources></JobDescription></JobDefinition>"
    );
    let document = read(text.as_bytes())?;
    let job = document.first();
    assert_eq!(job.unsupported, []);
    Ok((job.closeness.communication_heavy, job.closeness.lambda()))
}

#[test]
fn a_job_says_how_much_closeness_matters() {
    assert_eq!(closeness(""), Ok((false, None)));
    assert_eq!(closeness("<t:CommunicationHeavy>true</t:CommunicationHeavy>"), Ok((true, None)));
    assert_eq!(closeness("<t:Lambda> .25 </t:Lambda>"), Ok((false, Some(0.25))));
}

#[test]
fn a_lambda_outside_0_to_1_is_refused_with_its_line() {
    for lambda in ["1.5", "-0.1", "NaN", "INF", "0,5", "50%", ""] {
        let refusal = closeness(&format!("<t:Lambda>{lambda}</t:Lambda>")).unwrap_err();
        assert!(refusal.line == 4 && refusal.to_string().contains("from 0 to 1"), "{refusal}");
    }
}
