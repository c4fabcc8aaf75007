//! Our tables, as Diesel sees them. `docs/history.md` describes the columns.

diesel::table! {
    #[sql_name = "gobblin_otel_jobs"]
    jobs (job_key) {
        job_key -> BigInt,
        name -> Text,
        labels -> Nullable<Text>,
        prune_cursor -> Nullable<Text>,
        recent -> Nullable<Text>,
        last_success -> Nullable<Text>,
        last_run_key -> Nullable<BigInt>,
        last_order_key -> Nullable<BigInt>,
        run_count -> Nullable<BigInt>,
        partitions_cron -> Nullable<Text>,
        partitions_cron_ms -> Nullable<BigInt>,
        environment -> Nullable<Text>,
        earlier_environment -> Nullable<Text>,
        environment_changed_ms -> Nullable<BigInt>,
        pruned_start_ms -> Nullable<BigInt>,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_runs"]
    runs (run_key) {
        run_key -> BigInt,
        id -> Text,
        job_key -> BigInt,
        job_name -> Text,
        labels -> Nullable<Text>,
        state -> Text,
        lost -> Bool,
        start_ms -> BigInt,
        duration_ms -> BigInt,
        deadline_ms -> Nullable<BigInt>,
        last_sequence -> BigInt,
        records -> BigInt,
        bytes -> BigInt,
        tasks -> BigInt,
        succeeded_tasks -> BigInt,
        failed_tasks -> BigInt,
        cancelled_tasks -> BigInt,
        low_watermark -> Nullable<BigInt>,
        high_watermark -> Nullable<BigInt>,
        peak_memory -> BigInt,
        cpu_ms -> BigInt,
        host -> Text,
        pid -> BigInt,
        trace_id -> Nullable<Text>,
        error -> Nullable<Text>,
        counters -> Nullable<Text>,
        properties -> Nullable<Text>,
        detail -> Text,
        stages -> Nullable<Text>,
        resume_cursor -> Nullable<Text>,
        order_key -> BigInt,
        evidence -> Nullable<Text>,
    }
}

diesel::table! {
    /// More of `runs`. Diesel takes far longer to compile once a table may have over 32 columns.
    #[sql_name = "gobblin_otel_runs"]
    run_marks (run_key) {
        run_key -> BigInt,
        id -> Text,
        backfill -> Nullable<Bool>,
        deadline_state -> Nullable<Text>,
        state -> Text,
        partition_name -> Nullable<Text>,
        partition_key -> Nullable<BigInt>,
        version -> Nullable<Text>,
        parent_id -> Nullable<Text>,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_partitions"]
    partitions (job_key, partition_key) {
        job_key -> BigInt,
        partition_key -> BigInt,
        partition_name -> Text,
        run_id -> Text,
        state -> Text,
        lost -> Bool,
        order_key -> BigInt,
        committed_run_id -> Nullable<Text>,
        pruned_commit_id -> Nullable<Text>,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_tasks"]
    tasks (run_key, number) {
        run_key -> BigInt,
        number -> BigInt,
        id -> Nullable<Text>,
        name -> Text,
        state -> Text,
        attempt -> BigInt,
        start_ms -> BigInt,
        duration_us -> BigInt,
        records -> BigInt,
        bytes -> BigInt,
        low_watermark -> Nullable<BigInt>,
        high_watermark -> Nullable<BigInt>,
        watermark_key -> Nullable<BigInt>,
        error -> Nullable<Text>,
        counters -> Nullable<Text>,
        properties -> Nullable<Text>,
        stage -> Nullable<Text>,
        resume_cursor -> Nullable<Text>,
        last_checkpoint -> Nullable<Text>,
        earlier_attempts -> Nullable<Text>,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_workers"]
    workers (run_key, ordinal) {
        run_key -> BigInt,
        ordinal -> BigInt,
        id -> Text,
        host -> Text,
        slot_key -> Nullable<BigInt>,
        slot_rank -> BigInt,
        replaced -> Bool,
        state -> Text,
        lost -> Bool,
        deadline_ms -> Nullable<BigInt>,
        record -> Text,
        second_slot_key -> Nullable<BigInt>,
        second_slot_rank -> Nullable<BigInt>,
        stages -> Nullable<Text>,
        work_key -> Nullable<BigInt>,
        speculative_key -> Nullable<BigInt>,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_step_attempts"]
    step_attempts (run_key, step_key, attempt, start_ms, ordinal) {
        run_key -> BigInt,
        step_key -> BigInt,
        attempt -> BigInt,
        start_ms -> BigInt,
        ordinal -> BigInt,
        clock_key -> BigInt,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_checkpoints"]
    checkpoints (job_key, name_key, owner_key, run_key, time_us) {
        job_key -> BigInt,
        name_key -> BigInt,
        owner_key -> BigInt,
        run_key -> BigInt,
        time_us -> BigInt,
        run_id -> Text,
        start_ms -> BigInt,
        order_key -> BigInt,
        stage -> Nullable<Text>,
        task -> Nullable<Text>,
        resume_cursor -> Text,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_resume_keys"]
    resume_keys (job_key, name_key, kind, watermark_key) {
        job_key -> BigInt,
        name_key -> BigInt,
        kind -> Text,
        watermark_key -> BigInt,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_alert_jobs"]
    alert_jobs (job_key) {
        job_key -> BigInt,
        name_key -> BigInt,
        job_name -> Text,
        labels -> Nullable<Text>,
        watched -> Bool,
        state -> Text,
        baseline -> Nullable<Text>,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_job_alerts"]
    job_alerts (job_key, id) {
        job_key -> BigInt,
        id -> BigInt,
        job_name -> Text,
        labels -> Nullable<Text>,
        name -> Text,
        partition_name -> Nullable<Text>,
        run_id -> Nullable<Text>,
        opened_ms -> BigInt,
        resolved_ms -> Nullable<BigInt>,
        detail -> Text,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_deliveries"]
    deliveries (job_key, number) {
        job_key -> BigInt,
        number -> BigInt,
        channel -> Text,
        status -> Text,
        queued_ms -> BigInt,
        detail -> Text,
        notice -> Nullable<Text>,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_upstreams"]
    upstreams (job_key, upstream_key) {
        job_key -> BigInt,
        upstream_key -> BigInt,
        job_name -> Text,
        upstream_name -> Text,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_deadlines"]
    deadlines (job_key, due_ms) {
        job_key -> BigInt,
        due_ms -> BigInt,
        met -> Bool,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_checks"]
    checks (id) {
        id -> BigInt,
        last_ms -> BigInt,
        previous_ms -> BigInt,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_logs"]
    logs (run_key, ordinal) {
        run_key -> BigInt,
        ordinal -> BigInt,
        job_key -> BigInt,
        host -> Text,
        total_lines -> BigInt,
        unfinished -> Nullable<Text>,
        has_no_echoes -> Nullable<Bool>,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_log_lines"]
    log_lines (run_key, ordinal, number) {
        run_key -> BigInt,
        ordinal -> BigInt,
        number -> BigInt,
        time_ms -> BigInt,
        level -> Text,
        stage -> Nullable<Text>,
        task -> Nullable<Text>,
        task_number -> Nullable<BigInt>,
        from_stderr -> Bool,
        of_failure -> Bool,
        size -> BigInt,
        message -> Text,
    }
}

diesel::table! {
    #[sql_name = "gobblin_otel_totals"]
    totals (job_key, total_key) {
        job_key -> BigInt,
        total_key -> BigInt,
        kind -> Text,
        name -> Text,
        first_run_key -> BigInt,
        total -> BigInt,
    }
}

diesel::joinable!(tasks -> runs (run_key));
diesel::joinable!(runs -> jobs (job_key));
diesel::allow_tables_to_appear_in_same_query!(jobs, runs, tasks);
diesel::allow_tables_to_appear_in_same_query!(workers, step_attempts);
