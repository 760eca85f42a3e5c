// A Kalman filter for one explanation of a benchmark's runs. The explanation fixes the prior size of the step, the rate
// of drift, and which runs were outliers or came after a sudden shift of the machine's level.
//
// A value is the machine's level, plus the part of the step that the commit has, plus noise. That part is 0 or 1,
// unless the change is gradual. All variances are multiples of the noise's variance. That is unknown and is integrated
// out, so the values may have any unit and scale.
#pragma once

#include <cmath>

namespace anyccl::release::bisect::noisy {

// Says how fast the machine's level drifts. All members but `prior` are standard deviations in units of the noise.
struct DriftModel {
  double prior = 0;
  double level_per_run = 0;
  double first_slope = 0;
  double slope_per_run = 0;
};

struct KalmanFilter {
  const DriftModel* drift_model = nullptr;
  double prior_step_variance = 0;

  // The estimates. The slope is the level's change per run.
  double level = 0;
  double slope = 0;
  double step = 0;
  // Their covariances.
  double level_level = 0;
  double level_slope = 0;
  double level_step = 0;
  double slope_slope = 0;
  double slope_step = 0;
  double step_step = 0;

  double errors = 0;   // The number of predictions that have been compared with a run.
  double squares = 0;  // The sum of their squared errors, each divided by its variance.
  // The logarithm of the prior and of the part of the likelihood that does not depend on `squares`.
  double log_factor = 0;
  double log_weight = 0;

  double noise_variance() const { return squares / errors; }
  double mean(double part) const { return level + part * step; }
  double variance_of_mean(double part) const { return level_level + part * (2 * level_step + part * step_step); }

  // Takes the first value, before which nothing is known about the level.
  void begin(double part, double value, double variance) {
    step_step = prior_step_variance;
    slope_slope = drift_model->first_slope * drift_model->first_slope;
    level = value;
    level_level = variance + part * part * step_step;
    level_step = -part * step_step;
    log_weight = log_factor;
  }

  void update(double part, double value, double variance, double rounding_variance) {
    const double with_level = level_level + part * level_step;
    const double with_slope = level_slope + part * slope_step;
    const double with_step = level_step + part * step_step;
    const double precision = 1 / (variance_of_mean(part) + variance);
    const double error = value - mean(part);
    level += with_level * precision * error;
    slope += with_slope * precision * error;
    step += with_step * precision * error;
    level_level -= with_level * precision * with_level;
    level_slope -= with_level * precision * with_slope;
    level_step -= with_level * precision * with_step;
    slope_slope -= with_slope * precision * with_slope;
    slope_step -= with_slope * precision * with_step;
    step_step -= with_step * precision * with_step;
    ++errors;
    squares += error * error * precision + rounding_variance;
    log_factor += std::log(precision) / 2;
    log_weight = log_factor - errors / 2 * std::log(squares);
  }

  void move_to_next_run() {
    level += slope;
    level_level += 2 * level_slope + slope_slope + drift_model->level_per_run * drift_model->level_per_run;
    level_slope += slope_slope;
    level_step += slope_step;
    slope_slope += drift_model->slope_per_run * drift_model->slope_per_run;
  }
};

}  // namespace anyccl::release::bisect::noisy
