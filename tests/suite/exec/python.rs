//! The Python package beneath a real `exec`. `clients/python/tests` has the rest of its tests.

use super::{sandbox, shell};
use crate::history::{each, fields};
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, code_blocks, project_file};

fn run_python(sandbox: &Sandbox, program: &str, status: i32) -> String {
    std::fs::write(sandbox.path("program.py"), program).unwrap();
    let sandbox = sandbox.env("PYTHONPATH", project_file("clients/python/src"));
    shell(&sandbox, "$WRAP python3 -B program.py").code(status).stdout
}

#[test]
#[ignore = "needs Python"]
fn the_extractor_of_the_guide_goes_on_from_the_page_at_which_it_failed() {
    let sandbox = sandbox();
    let program = code_blocks("docs/guides/python-and-dbt.md", "python").remove(0);
    assert_eq!(program, std::fs::read_to_string(project_file("examples/python/extract.py")).unwrap());
    let tasks = || {
        each(&sandbox.query(&["show", "orders"])["task states"], &["task name", "task state", "records", "checkpoint"])
    };

    let first = run_python(&sandbox, &program.replace("page < 10", "1 / (9 - page)"), 1);
    assert_eq!(tasks(), ["eu|FAILED|900|9"]);
    let error = &sandbox.query(&["show", "orders"])["task states"][0]["exception"];
    assert_has(error.as_str().unwrap(), "ZeroDivisionError: division by zero\nTraceback");
    let second = run_python(&sandbox, &program, 0);
    assert_eq!(tasks(), ["eu|COMMITTED|100|10", "us|COMMITTED|1000|10"]);
    assert!(first.ends_with("eu-8-99\n") && second.starts_with("eu-9-0\n"));
}

#[test]
#[ignore = "needs Python"]
fn tasks_of_one_name_in_threads_and_processes_stay_apart() {
    let sandbox = sandbox();
    let program = "
import multiprocessing, time, gobblin
from multiprocessing.pool import ThreadPool

def batch(stage):
    with stage.task('batch') as task:
        for _ in range(100):
            task.add_records(size=2)
        time.sleep(0.1)

if __name__ == '__main__':
    for pool in [multiprocessing.Pool, ThreadPool]:
        with gobblin.stage('load') as stage, pool(4) as workers:
            workers.map(batch, [stage] * 4)
    with gobblin.task('flaky') as task:
        task.fail('timed out')
    with gobblin.task('flaky', attempt=2):
        gobblin.current().count('retried')
";
    run_python(&sandbox, program, 0);
    let run = sandbox.query(&["show", "orders"]);
    assert_eq!(fields(&run, &["job state", "tasks", "counters", "warnings"]), r#"COMMITTED|9|{"retried":1}|[]"#);
    assert_eq!(each(&run["stages"], &["stage name", "tasks", "records", "bytes"]), ["load|8|800|1600"]);
    assert!(run["task states"].as_array().unwrap()[..8].iter().all(|task| task["duration"].as_u64() >= Some(100)));
}
